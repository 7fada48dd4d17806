"""Green contexts."""

import struct

import pytest

import gpusched
from driver.faked.bench import open_bench
from gpusched.backend import Opcode


@pytest.mark.parametrize(
    ("counts", "sizes"), [([12], [16, 116]), ([1, 8, 17], [8, 8, 24, 92]), ([128], [128, 4])]
)
def test_parts_are_rounded_up_and_the_rest_comes_last(bench, fake, counts, sizes):
    before = fake["partitions"]
    assert bench.backend.partition(counts) == sizes
    assert fake["partitions"] - before <= len(sizes)


@pytest.mark.parametrize("counts", [[129], [133], [64, 65], [8] * 17])
def test_parts_that_leave_nothing_are_refused(bench, fake, counts):
    before = fake["partitions"]
    with pytest.raises(gpusched.ValidationError, match="leaves none of its 132"):
        bench.backend.partition(counts)
    assert fake["partitions"] == before


def test_a_driver_without_green_contexts_says_so(fake, pump_name):
    fake["version"] = 12040
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpusched_driver._devices.version", lambda name: "12.9")
        with (
            open_bench(fake, pump_name) as bench,
            pytest.raises(gpusched.UnsupportedFeature, match=r"12\.5"),
        ):
            bench.backend.partition([8])


def test_launches_keep_to_their_part_even_when_folded(bench):
    sizes = bench.backend.partition([12])
    launch = Opcode.LAUNCH, bench.plans["multiprocessors"], struct.pack("Q", bench.log_address)
    for part in range(2):
        bench.streams.append(stream := bench.backend.create_partition_stream(part))
        for _ in range(5):
            bench.finish(bench.submit(stream, *[launch] * 8))
    assert bench.log == [sizes[0]] * 40 + [sizes[1]] * 40
    assert bench.fake["cuGraphLaunch"] or bench.pump.name == "threaded"
