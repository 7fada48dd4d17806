"""Occupancy, the suggested block and the largest cooperative grid."""

import numpy as np
import pytest

from gpusched import ValidationCode, ValidationError
from gpusched._describe.attributes import LaunchAttributes
from gpusched.validation import LaunchConfig, max_cooperative_grid, occupancy, suggested_block_size
from guard.verdicts import H100, KERNELS, device, is_legal, kernel

UNCONSTRAINED = [name for name in KERNELS if not name.startswith(("reqntid", "explicit"))]

T4 = device(
    COMPUTE_CAPABILITY_MAJOR=7,
    COMPUTE_CAPABILITY_MINOR=5,
    MAX_THREADS_PER_MULTIPROCESSOR=1024,
    MAX_BLOCKS_PER_MULTIPROCESSOR=16,
    MAX_SHARED_MEMORY_PER_MULTIPROCESSOR=65536,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=65536,
    RESERVED_SHARED_MEMORY_PER_BLOCK=0,
)


@pytest.mark.parametrize(
    ("name", "block", "shared", "expected"),
    [
        pytest.param("plain", 32, 0, 32, id="block slots"),
        pytest.param("plain", (16, 16), 0, 8, id="threads"),
        pytest.param("plain", 65, 0, 21, id="a part of a warp counts as a whole one"),
        pytest.param("regs64", 128, 0, 8, id="registers"),
        pytest.param("regs65", 128, 0, 7, id="one register more"),
        pytest.param("plain", 32, 115712, 2, id="shared memory and its reserve"),
        pytest.param("plain", 32, 115713, 1, id="one byte more"),
    ],
)
def test_the_scarcest_resource_decides(name, block, shared, expected):
    assert occupancy(kernel(name), H100, block, shared) == expected


def test_older_devices_grant_shared_memory_in_larger_units():
    assert occupancy(kernel(), T4, 32) == 16
    assert occupancy(kernel(), T4, 32, 21760) == 3
    assert occupancy(kernel(), T4, 32, 13057) == 4  # five would fit in units of 128
    assert occupancy(kernel(), T4, 32, 5889) == 10


def test_a_kernel_may_use_no_registers():
    assert occupancy(kernel(NUM_REGS=0), H100, 1024) == 2


@pytest.mark.parametrize(
    ("name", "block", "shared"),
    [
        ("plain", 1025, 0),
        ("plain", (1, 1, 65), 0),
        ("plain", np.array([65, 64], "uint8"), 0),
        ("bounds128", 129, 0),
        ("regs96", 641, 0),
        ("plain", 32, 232449),
    ],
)
def test_a_block_that_cannot_run_has_no_occupancy(name, block, shared):
    assert occupancy(kernel(name), H100, block, shared) == 0
    assert max_cooperative_grid(kernel(name), H100, block, shared, cluster=2) == 0


@pytest.mark.parametrize(("block", "shared"), [(0, 0), ((-1, -1), 0), (32.0, 0), (32, -1)])
def test_a_meaningless_size_is_refused(block, shared):
    with pytest.raises(ValidationError):
        occupancy(kernel(), H100, block, shared)


@pytest.mark.parametrize("device_info", [H100, T4], ids=["H100", "T4"])
@pytest.mark.parametrize("shared", [0, 10_000])
def test_no_block_keeps_more_warps_resident_than_the_suggested_one(device_info, shared):
    for info in map(kernel, UNCONSTRAINED):
        best = suggested_block_size(info, device_info, shared)
        resident = {n: n * occupancy(info, device_info, n, shared) for n in range(32, 1025, 32)}
        assert resident[best] == max(resident.values()) > 0, info.name


@pytest.mark.parametrize(
    ("info", "shared", "expected"),
    [
        (kernel(), 0, 256),
        (kernel("regs96"), 0, 128),
        (kernel("regs96"), 200_000, 640),
        (kernel("bounds200"), 0, 128),
        (kernel("reqntid16x8"), 0, 128),
        (kernel(MAX_THREADS_PER_BLOCK=10), 0, 10),
    ],
)
def test_the_suggested_block_is_an_ordinary_size_where_it_can_be(info, shared, expected):
    assert suggested_block_size(info, H100, shared) == expected


def test_no_block_is_suggested_for_shared_memory_that_cannot_be_had():
    with pytest.raises(ValidationError) as caught:
        suggested_block_size(kernel(), H100, 232449)
    assert caught.value.code is ValidationCode.SHARED_MEMORY


@pytest.mark.parametrize("name", ["plain", "regs129", "smem48k", "cluster2"])
def test_the_largest_cooperative_grid_is_the_validators_boundary(name):
    info, attrs = kernel(name), LaunchAttributes().cooperative()
    most = max_cooperative_grid(info, H100, 128, 1000)
    step = 2 if info.required_cluster else 1
    assert is_legal(LaunchConfig(most, 128, 1000, attrs), info)
    assert not is_legal(LaunchConfig(most + step, 128, 1000, attrs), info)


def test_the_cooperative_grid_in_clusters_is_whole_clusters():
    assert max_cooperative_grid(kernel(), H100, 1024, cluster=7) == 259
    assert max_cooperative_grid(kernel(), H100, 128, cluster=(2, 2), active_clusters=248) == 992


def test_a_limit_measured_on_one_architecture_is_not_assumed_of_another():
    assert max_cooperative_grid(kernel(), H100, 32, cluster=2) == 8 * 132
    newer = device(COMPUTE_CAPABILITY_MAJOR=10)
    assert max_cooperative_grid(kernel(), newer, 32, cluster=2) == 32 * 132
