"""Each rule of the validator, at its boundary, and what a refusal says."""

import dataclasses
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpusched import ValidationCode as Code
from gpusched import ValidationError
from gpusched._describe.attributes import LaunchAttributes
from gpusched.validation import LaunchConfig, validate_launch
from guard.verdicts import CASES, H100, KERNELS, config_of, device, is_legal, kernel

NONE = LaunchAttributes()
COOPERATIVE = NONE.cooperative()
PLAIN = kernel()


def refusal(config, info=PLAIN, device_info=H100, **options):
    with pytest.raises(ValidationError) as caught:
        validate_launch(config, info, device_info, **options)
    assert str(caught.value).startswith(f"{info.name}: ")
    return caught.value


def facts(error):
    return error.code, error.requested, error.limit


# LaunchConfig


@pytest.mark.parametrize(
    ("given_as", "expected"),
    [
        (7, (7, 1, 1)),
        ((7,), (7, 1, 1)),
        ([7, 2], (7, 2, 1)),
        ((7, 2, 3), (7, 2, 3)),
        (np.uint8(7), (7, 1, 1)),
        (np.array(7), (7, 1, 1)),
        (np.array([7, 2], "int16"), (7, 2, 1)),
        ((np.uint64(7), np.int8(2)), (7, 2, 1)),
        ((0, -1), (0, -1, 1)),
    ],
)
def test_dimensions_become_three_python_ints(given_as, expected):
    config = LaunchConfig(given_as, given_as, np.int16(5))
    assert (config.grid, config.block, config.shared_bytes) == (expected, expected, 5)
    assert {type(n) for n in (*config.grid, *config.block, config.shared_bytes)} == {int}


@pytest.mark.parametrize("field", ["grid", "block", "shared_bytes"])
@pytest.mark.parametrize(
    "value",
    [
        *(True, np.True_, 2.0, np.float32(2), "2", b"2", None, {2}, iter([2])),
        *((), (1, 1, 1, 1), (2, 2.0), (2, False), ((2, 2),), np.ones((2, 2), int), np.ones(2)),
        pytest.param(10**5000, id="too long to print"),
    ],
)
def test_what_is_not_a_size_is_refused_by_name(field, value):
    with pytest.raises(ValidationError, match=f"^{field} ") as caught:
        LaunchConfig(**{"grid": 1, "block": 1, field: value})
    assert caught.value.code is Code.GEOMETRY


def test_a_float_from_true_division_gets_the_remedy():
    with pytest.raises(ValidationError, match="Divide with //"):
        LaunchConfig(1024 / 256, 256)


def test_attrs_must_come_from_the_builder():
    with pytest.raises(ValidationError, match="must be a LaunchAttributes, not dict"):
        LaunchConfig(1, 1, attrs={"cooperative": True})


def test_config_is_a_frozen_value():
    config = LaunchConfig(4, 32, attrs=COOPERATIVE)
    assert {config} == {LaunchConfig([4, 1], np.int32(32), 0, NONE.cooperative())}
    assert pickle.loads(pickle.dumps(config)) == config
    assert dataclasses.replace(config, grid=(2, 2)).grid == (2, 2, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.grid = (1, 1, 1)


# Grid and block


@pytest.mark.parametrize("size", [0, -1])
@pytest.mark.parametrize("axis", "xyz")
def test_zero_and_negative_dimensions_are_refused(axis, size):
    sizes = [size if name == axis else 1 for name in "xyz"]
    grid, block = refusal(LaunchConfig(sizes, 1)), refusal(LaunchConfig(1, sizes))
    assert facts(grid) == (Code.GRID_DIMENSION, size, 1)
    assert facts(block) == (Code.BLOCK_DIMENSION, size, 1)
    assert f"grid {axis} is {size}" in str(grid)
    assert f"block {axis} is {size}" in str(block)


def test_two_negative_dimensions_do_not_cancel():
    assert refusal(LaunchConfig(1, (-16, -16))).code is Code.BLOCK_DIMENSION


def test_the_largest_grid_is_legal():
    assert is_legal(LaunchConfig((2**31 - 1, 65535, 65535), 1024), PLAIN)


@pytest.mark.parametrize(("grid", "axis"), [((4, 65536), "y"), ((4, 1, 65536), "z")])
def test_a_batch_that_outgrows_y_or_z_is_pointed_to_x(grid, axis):
    error = refusal(LaunchConfig(grid, 32))
    assert facts(error) == (Code.GRID_DIMENSION, 65536, 65535)
    assert re.search(f"grid {axis} is 65536 .* on x", str(error))


def test_a_grid_too_long_even_for_x_is_told_to_loop():
    error = refusal(LaunchConfig(2**31, 32))
    assert facts(error) == (Code.GRID_DIMENSION, 2**31, 2**31 - 1)
    assert "loop" in str(error)


def test_block_z_has_its_own_limit():
    assert is_legal(LaunchConfig(1, (1, 1, 64)), PLAIN)
    assert facts(refusal(LaunchConfig(1, (1, 1, 65)))) == (Code.BLOCK_DIMENSION, 65, 64)


@pytest.mark.parametrize(
    ("config", "requested"),
    [
        (LaunchConfig(2**32 + 1, 32), 2**32 + 1),
        (LaunchConfig(np.uint64(2**64 - 1), 32), 2**64 - 1),
        (LaunchConfig(1, np.array([65, 64], "uint8")), 4160),
        (LaunchConfig(1, np.array([65536, 65536], "uint32")), 2**32),
        (LaunchConfig(1, 32, 2**32), 2**32),
        (LaunchConfig(1, 32, 2**200), 2**200),
        (LaunchConfig(np.array([256, 256], "uint16"), 32, attrs=COOPERATIVE), 65536),
    ],
)
def test_no_integer_wraps(config, requested):
    assert refusal(config).requested == requested


# Threads and registers


def test_a_register_hungry_kernel_is_told_the_largest_block_that_fits():
    error = refusal(LaunchConfig(1, 1024), kernel("regs96"))
    assert facts(error) == (Code.KERNEL_THREADS, 1024, 640)
    assert str(error) == (
        "regs96: a block of 1024 threads exceeds this kernel's limit of 640 (96 registers a "
        "thread, 65536 a block). Use block=640 or less, or compile with --maxrregcount=64."
    )


def test_the_kernels_limit_is_reported_before_the_devices():
    error = refusal(LaunchConfig(1, 2048), kernel("regs96"))
    assert facts(error) == (Code.KERNEL_THREADS, 2048, 640)
    assert "maxrregcount" not in str(error)  # no cap on registers makes 2,048 threads legal


def test_launch_bounds_are_not_blamed_on_registers():
    message = str(refusal(LaunchConfig(1, 129), kernel("bounds128")))
    assert "__launch_bounds__" in message
    assert "regist" not in message


def test_the_devices_limit_holds_for_a_kernel_that_claims_more():
    error = refusal(LaunchConfig(1, (32, 32)), PLAIN, device(MAX_THREADS_PER_BLOCK=512))
    assert facts(error) == (Code.DEVICE_THREADS, 1024, 512)


def test_registers_are_charged_as_the_device_grants_them():
    hungry = kernel(NUM_REGS=200)
    assert is_legal(LaunchConfig(1, 256), hungry)

    # 200 * 320 is only 64,000, but ten warps are charged as twelve.
    error = refusal(LaunchConfig(1, 320), hungry)
    assert facts(error) == (Code.REGISTERS, 12 * 200 * 32, 65536)
    assert "block=256 or less, or compile with --maxrregcount=168" in str(error)


@pytest.mark.parametrize("threads", range(257, 1025, 59))
def test_the_register_cap_suggested_is_the_highest_that_works(threads):
    config = LaunchConfig(1, threads)
    cap = int(re.search(r"maxrregcount=(\d+)", str(refusal(config, kernel(NUM_REGS=255))))[1])
    assert is_legal(config, kernel(NUM_REGS=cap))
    assert not is_legal(config, kernel(NUM_REGS=cap + 1))


def test_local_memory_and_spills_are_no_violation():
    spilling = dataclasses.replace(kernel(LOCAL_SIZE_BYTES=4096), spill_store_bytes=2048)
    assert is_legal(LaunchConfig(1, 1024), spilling)


@pytest.mark.parametrize("block", [(8, 16, 1), (128, 1, 1), (1, 1, 1)])
def test_a_required_block_must_match_on_every_axis(block):
    error = refusal(LaunchConfig(1, block), kernel("reqntid16x8"))
    assert facts(error) == (Code.REQUIRED_BLOCK, block, (16, 8, 1))


# Shared memory and occupancy


def test_shared_memory_past_48_kib_needs_no_opt_in_from_the_user():
    assert is_legal(LaunchConfig(1, 32, 49152), kernel("smem100"))


def test_static_and_dynamic_shared_memory_count_together():
    assert is_legal(LaunchConfig(1, 32, 232348), kernel("smem100"))
    error = refusal(LaunchConfig(1, 32, 232349), kernel("smem100"))
    assert facts(error) == (Code.SHARED_MEMORY, 232449, 232448)
    assert "(100 static, 232349 dynamic)" in str(error)
    assert "Use shared_bytes=232348 or less" in str(error)


def test_static_shared_memory_that_can_never_fit_is_named():
    error = refusal(LaunchConfig(1, 32), kernel(SHARED_SIZE_BYTES=300_000))
    assert "__shared__ variables smaller" in str(error)


def test_negative_shared_memory_does_not_offset_static():
    error = refusal(LaunchConfig(1, 32, -1), kernel("smem100"))
    assert facts(error) == (Code.SHARED_MEMORY, -1, 0)


def test_limits_come_from_the_device_not_from_its_architecture():
    small = device(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=65536, MAX_GRID_DIM_Y=10)
    assert refusal(LaunchConfig(1, 32, 65537), PLAIN, small).limit == 65536
    assert refusal(LaunchConfig((1, 11), 32), PLAIN, small).limit == 10


@pytest.mark.parametrize(
    ("attribute", "value", "resource"),
    [
        ("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR", 49152, "shared memory"),
        ("MAX_THREADS_PER_MULTIPROCESSOR", 512, "threads"),
        ("MAX_REGISTERS_PER_MULTIPROCESSOR", 4096, "registers"),
    ],
)
def test_a_block_that_no_sm_can_hold_is_refused(attribute, value, resource):
    error = refusal(LaunchConfig(1, 1024, 49152), PLAIN, device(**{attribute: value}))
    assert error.code is Code.OCCUPANCY
    assert f"for lack of {resource}" in str(error)


# Cooperative launches


def test_a_cooperative_grid_one_block_too_large_is_given_the_maximum():
    assert is_legal(LaunchConfig(1056, 256, attrs=COOPERATIVE), PLAIN)
    error = refusal(LaunchConfig((7, 151), 256, attrs=COOPERATIVE))
    assert facts(error) == (Code.COOPERATIVE_GRID, 1057, 1056)
    assert "8 on each of 132 SMs, limited by threads" in str(error)


def test_the_drivers_count_of_clusters_tightens_a_cooperative_limit():
    config = LaunchConfig(996, 128, attrs=COOPERATIVE.cluster(4))
    assert is_legal(config, PLAIN)
    error = refusal(config, active_clusters=248)
    assert facts(error) == (Code.COOPERATIVE_GRID, 996, 992)
    assert "248 clusters of 4" in str(error)


def test_the_count_of_clusters_does_not_limit_an_ordinary_launch():
    assert is_legal(LaunchConfig(4000, 128, attrs=NONE.cluster(4)), PLAIN, H100, 1)


# Clusters


def test_a_grid_must_be_whole_clusters():
    for attrs, name in (NONE.cluster(2), "plain"), (None, "cluster2"):
        error = refusal(LaunchConfig(5, 32, attrs=attrs), kernel(name))
        assert facts(error) == (Code.CLUSTER_DIVISIBILITY, 5, 2)
        assert "grid=(6, 1, 1)" in str(error)


def test_a_cluster_may_repeat_the_compiled_one_but_not_contradict_it():
    assert is_legal(LaunchConfig((4, 4), 32, attrs=NONE.cluster(2, 2)), kernel("cluster2x2"))
    error = refusal(LaunchConfig((4, 4), 32, attrs=NONE.cluster(4)), kernel("cluster2x2"))
    assert facts(error) == (Code.CLUSTER_DIMENSIONS, (4, 1, 1), (2, 2, 1))


def test_a_kernel_that_needs_clusters_is_not_launched_without():
    assert refusal(LaunchConfig(2, 32), kernel("explicit_cluster")).code is Code.CLUSTER_DIMENSIONS


def test_more_than_eight_blocks_a_cluster_must_be_asked_for():
    compiled = kernel("cluster2", REQUIRED_CLUSTER_WIDTH=9)
    for attrs, info in (NONE.cluster(9), PLAIN), (None, compiled):
        error = refusal(LaunchConfig(9, 32, attrs=attrs), info)
        assert facts(error) == (Code.CLUSTER_SIZE, 9, 8)
        assert ".cluster(9, 1, 1, non_portable=True)" in str(error)
        assert is_legal(LaunchConfig(9, 32, attrs=NONE.cluster(9, non_portable=True)), info)


@pytest.mark.parametrize(("name", "limit"), [("plain", 16), ("cluster_max4", 4)])
def test_non_portable_does_not_lift_the_hard_limits(name, limit):
    def config(size):
        return LaunchConfig(size, 32, attrs=NONE.cluster(size, non_portable=True))

    assert is_legal(config(limit), kernel(name))
    assert facts(refusal(config(limit + 1), kernel(name))) == (Code.CLUSTER_SIZE, limit + 1, limit)


def test_a_cluster_that_the_driver_has_no_room_for_is_refused():
    config = LaunchConfig(16, 32, attrs=NONE.cluster(16, non_portable=True))
    assert refusal(config, active_clusters=0).code is Code.CLUSTER_SIZE


@pytest.mark.parametrize(
    ("grid", "attrs", "name", "code"),
    [
        (8, NONE.preferred_cluster(4), "plain", Code.CLUSTER_DIMENSIONS),
        (6, NONE.cluster(2).preferred_cluster(3), "plain", Code.CLUSTER_DIMENSIONS),
        ((2, 1, 2), NONE.cluster(2).preferred_cluster(2, 1, 2), "plain", Code.CLUSTER_DIMENSIONS),
        (6, NONE.cluster(2).preferred_cluster(4), "plain", Code.CLUSTER_DIVISIBILITY),
        (8, NONE.cluster(2).preferred_cluster(8), "cluster_max4", Code.CLUSTER_SIZE),
    ],
)
def test_a_preferred_cluster_must_be_able_to_stand_in(grid, attrs, name, code):
    assert is_legal(LaunchConfig(8, 32, attrs=NONE.cluster(2).preferred_cluster(4)), kernel(name))
    assert refusal(LaunchConfig(grid, 32, attrs=attrs), kernel(name)).code is code


# Every refusal


def test_following_a_refusals_advice_cures_it():
    advice = re.compile(r"Use (grid|block|shared_bytes)=(\d+|\(\d+, \d+, \d+\))")
    followed = set()
    for case in (case for case in CASES if case["result"] != "SUCCESS"):
        config, info = config_of(case), kernel(case["kernel"])
        error = refusal(config, info)
        if found := advice.search(str(error)):
            sizes = [int(n) for n in re.findall(r"\d+", found[2])]
            value = sizes if len(sizes) > 1 else sizes[0]
            advised = dataclasses.replace(config, **{found[1]: value})
            assert is_legal(advised, info) or refusal(advised, info).code is not error.code, error
            followed.add(error.code)
    assert len(followed) == 5


SIZES = st.integers(-2, 40) | st.integers(-(2**70), 2**70)
DIMENSIONS = st.lists(SIZES, min_size=1, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(list(KERNELS)), DIMENSIONS, DIMENSIONS, SIZES, st.integers(1, 20))
def test_whatever_passes_fits_the_drivers_integers(name, grid, block, shared, cluster):
    for attrs in None, COOPERATIVE, NONE.cluster(cluster):
        config = LaunchConfig(grid, block, shared, attrs)
        if is_legal(config, kernel(name)):
            assert all(0 < size < 2**31 for size in (*config.grid, *config.block, shared + 1))
