"""How grid, block and total_threads become a launch."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpusched import ValidationCode, ValidationError
from gpusched._describe.attributes import LaunchAttributes
from gpusched._guard.geometry import resolve_geometry
from gpusched.validation import LaunchConfig, validate_launch
from guard.verdicts import H100, KERNELS, is_legal, kernel


def resolve(name="plain", **sizes):
    return resolve_geometry(kernel(name), H100, **sizes)


def test_a_grid_is_taken_as_given():
    attrs = LaunchAttributes().cluster(2)
    config = resolve(grid=5, block=(8, 4), shared_bytes=np.int8(16), attrs=attrs)
    assert config == LaunchConfig(5, (8, 4), 16, attrs)


@pytest.mark.parametrize("grid", [0, -1])
def test_an_empty_grid_is_left_for_the_validator_to_refuse(grid):
    assert not is_legal(resolve(grid=grid, block=32), kernel())


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"block": 32}, "Neither was given"),
        ({"grid": 1, "total_threads": 0, "block": 32}, "Both were given"),
        ({"grid": 4}, "needs a block size"),
        ({"total_threads": -1}, "total_threads x is -1"),
        ({"total_threads": (0, -1)}, "total_threads y is -1"),
        ({"total_threads": 1e6}, "total_threads must be an integer, not float"),
        ({"total_threads": False}, "total_threads must be an integer, not bool"),
        ({"total_threads": (2, 2, 2, 2)}, "total_threads has 4 dimensions"),
        ({"total_threads": 0, "block": 32.0}, "block must be an integer"),
        ({"grid": 1.0, "block": 32}, "grid must be an integer"),
        ({"grid": 1, "block": 32, "shared_bytes": 1.5}, "shared_bytes must be an integer"),
    ],
)
def test_sizes_that_describe_no_launch_are_refused(sizes, words):
    with pytest.raises(ValidationError, match=f"^plain: .*{words}") as caught:
        resolve(**sizes)
    assert caught.value.code is ValidationCode.GEOMETRY


def test_attrs_of_the_wrong_type_are_refused_before_they_are_read():
    with pytest.raises(ValidationError, match="must be a LaunchAttributes"):
        resolve(total_threads=8, attrs=["cooperative"])


@pytest.mark.parametrize("block", [0, (32, -1)])
def test_work_is_not_divided_by_an_empty_block(block):
    with pytest.raises(ValidationError) as caught:
        resolve(total_threads=100, block=block)
    assert caught.value.code is ValidationCode.BLOCK_DIMENSION


@pytest.mark.parametrize("total", [0, (0, 5), (5, 5, 0), np.uint8(0)])
def test_no_threads_is_no_launch(total):
    assert resolve(total_threads=total) is None
    assert resolve(total_threads=total, block=32) is None


@pytest.mark.parametrize(
    ("total", "block", "grid"),
    [
        (1, 256, (1, 1, 1)),
        (256, 256, (1, 1, 1)),
        (257, 256, (2, 1, 1)),
        ((100, 33), (16, 16), (7, 3, 1)),
        ((100, 33, 2), 64, (2, 33, 2)),
        (np.uint8(255), np.uint8(128), (2, 1, 1)),
        (2**60 + 1, 1024, (2**50 + 1, 1, 1)),  # which a float would round down
    ],
)
def test_threads_round_up_to_whole_blocks(total, block, grid):
    assert resolve(total_threads=total, block=block).grid == grid


@pytest.mark.parametrize(
    ("name", "attrs", "grid"),
    [
        ("plain", LaunchAttributes().cluster(4), (8, 1, 1)),
        ("cluster2x2", None, (6, 2, 1)),
        ("cluster2", LaunchAttributes().cooperative(), (6, 1, 1)),
        ("plain", LaunchAttributes().cluster(2).preferred_cluster(4), (8, 1, 1)),
    ],
)
def test_blocks_round_up_to_whole_clusters(name, attrs, grid):
    config = resolve(name, total_threads=160, block=32, attrs=attrs)
    assert config.grid == grid
    assert is_legal(config, kernel(name))


def test_a_required_block_need_not_be_repeated():
    assert resolve("reqntid16x8", grid=3) == LaunchConfig(3, (16, 8))
    assert resolve("reqntid16x8", total_threads=(17, 17)) == LaunchConfig((2, 3), (16, 8))


def test_a_block_given_is_never_replaced_by_the_required_one():
    assert resolve("reqntid128", total_threads=64, block=64).block == (64, 1, 1)


@pytest.mark.parametrize(
    ("total", "block"),
    [
        (10**6, (256, 1, 1)),
        (100, (128, 1, 1)),
        (1, (32, 1, 1)),
        ((1920, 1080), (32, 8, 1)),
        ((64, 64, 64), (32, 4, 2)),
        ((3, 10**5), (4, 64, 1)),
        ((10**5, 2), (128, 2, 1)),
        ((1, 1, 1000), (1, 1, 64)),
        ((2, 2), (16, 2, 1)),
        ((1000, 10**6), (16, 16, 1)),  # (32, 8) would need a grid y of 125,000
        (2**40, (1024, 1, 1)),
    ],
)
def test_an_omitted_block_takes_the_shape_of_the_work(total, block):
    config = resolve(total_threads=total)
    assert config.block == block
    assert is_legal(config, kernel())


def test_an_omitted_block_allows_for_shared_memory():
    assert resolve("regs96", total_threads=10**6, shared_bytes=200_000).block == (640, 1, 1)


def test_work_that_no_block_can_cover_is_refused_for_its_axis():
    with pytest.raises(ValidationError, match="grid z"):
        validate_launch(resolve(total_threads=(1, 1, 64 * 65535 + 1)), kernel(), H100)


CHOOSABLE = [name for name in KERNELS if not name.startswith(("reqntid", "explicit", "cluster2"))]
SMALL = st.integers(1, 70)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(CHOOSABLE),
    st.tuples(SMALL | st.integers(1, 2**31 - 1), SMALL | st.integers(1, 128 * 65535), SMALL),
)
def test_a_chosen_block_is_legal_and_covers_the_work_with_no_block_to_spare(name, work):
    config = resolve(name, total_threads=work)
    assert is_legal(config, kernel(name))
    assert prod(config.block) <= max(32, 8 * prod(work))
    for wanted, blocks, threads in zip(work, config.grid, config.block, strict=True):
        assert (blocks - 1) * threads < wanted <= blocks * threads
