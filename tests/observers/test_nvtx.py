import inspect
import itertools

import nvtx
import pytest

from gpusched.observers import NvtxRanges, _nvtx
from observers.work import AWKWARD_NAME, ONE, idle, named, scripted

pytestmark = pytest.mark.anyio


class Profiler:
    """NVTX drops everything unless a profiler is attached, so this listens in front of it."""

    def __init__(self, monkeypatch):
        self.open, self.ended, self.marks = {}, [], []
        self._ids = itertools.count()
        self._signature = inspect.signature(nvtx.start_range)
        for name in ("start_range", "end_range", "mark"):
            monkeypatch.setattr(nvtx, name, getattr(self, name))

    def start_range(self, *args, **kwargs):
        self.open[handle := next(self._ids)] = self._signature.bind(*args, **kwargs).arguments
        return handle

    def end_range(self, handle):
        self.ended.append(self.open.pop(handle)["message"])

    def mark(self, *args, **kwargs):
        self.marks.append(self._signature.bind(*args, **kwargs).arguments)


@pytest.fixture
def profiler(monkeypatch):
    return Profiler(monkeypatch)


async def test_ranges_overlap_and_end_as_their_launches_do(profiler):
    backend, sched = scripted(NvtxRanges())
    async with sched:
        backend.hold()
        await sched.submit(named("slow"))
        quick = await sched.submit(named("quick"))
        assert {each["domain"] for each in profiler.open.values()} == {"gpusched"}
        assert len({each["category"] for each in profiler.open.values()}) == 2

        await backend.until(lambda: len(backend.issued) == 2)
        backend.release(backend.issued[1])
        await quick
        assert profiler.ended == ["quick"]
        backend.release()
    assert (profiler.ended, profiler.open, profiler.marks) == (["quick", "slow"], {}, [])


async def test_a_cancelled_launch_is_a_mark_and_closing_ends_every_range(profiler):
    backend, sched = scripted(NvtxRanges(), max_in_flight=1)
    async with sched:
        backend.hold()
        await sched.submit(named("stuck"))
        (await sched.submit(named("unwanted"))).cancel()
        await sched.aclose(grace=0)
    assert (profiler.ended, profiler.open) == (["stuck"], {})
    marks = [(mark["message"], mark["category"]) for mark in profiler.marks]
    assert marks == [("unwanted", "LaunchCancelled"), ("stuck", "SchedulerClosed")]


async def test_launches_of_two_schedulers_do_not_share_a_range(profiler):
    ranges = NvtxRanges()
    (backend, first), (_, second) = scripted(ranges), scripted(ranges)
    async with first, second:
        backend.hold()
        await first.submit(named("first"))
        await second.launch(named("second"))
        backend.release()
    assert profiler.ended == ["second", "first"]


async def test_nvtx_is_given_a_bounded_number_of_names(profiler, monkeypatch):
    monkeypatch.setattr(_nvtx, "MOST_NAMES", 2)
    _, sched = scripted(NvtxRanges())
    async with sched:
        for name in "abca":
            await sched.launch(named(name))
    assert profiler.ended == ["a", "b", "(other)", "a"]


async def test_with_no_profiler_launches_run_as_usual():
    _, sched = scripted(NvtxRanges())
    async with sched:
        await sched.launch(idle, **ONE)
        await sched.launch(named(AWKWARD_NAME))
        assert sched.statistics().done == 2
