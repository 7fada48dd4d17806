"""Other libraries' streams, and events that fire part of the way through a launch."""

import struct
import weakref

import pytest

import gpusched
from gpusched import ArgumentError, GpuSchedError, LaunchAttributes, LaunchCancelled, LaunchEvent
from run.support import Device, add, error_of, is_gone, kernel, mark, plug

pytestmark = pytest.mark.anyio


class Gpu(Device):
    """It fires a launch's completion event as the launch begins."""

    capturing = None

    def __init__(self):
        super().__init__(capabilities={"gpu", "launch_events", "dependent_launch"})

    def is_capturing(self, stream):
        return stream == self.capturing

    def launch(self, stream, plan, arguments):
        for number, event in struct.iter_unpack("=i4xQ56x", plan[1].attributes):
            if number == 12:
                self.record(stream, event)
        super().launch(stream, plan, arguments)


class Foreign:
    """Another library's array, with the stream that produces it."""

    def __init__(self, device, stream):
        self.address = device.allocate(4)
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (self.address, False),
            "shape": (1,),
            "typestr": "<u4",
            "stream": stream,
        }


@pytest.fixture
def device():
    return Gpu()


@pytest.fixture
def theirs(device):
    return device.create_stream()


def occupy(device, stream):
    """Put unfinished work on a stream."""
    device.hold()
    device.zero(stream, device.allocate(4), 4)
    return device.issued[-1]


@pytest.mark.parametrize("name", ["add", "cold"])
async def test_a_launch_follows_the_stream_that_produces_its_array(sched, device, theirs, name):
    producer = occupy(device, theirs)
    consumer = add if name == "add" else kernel(name, "unsigned* x, unsigned amount")
    await sched.submit(consumer, Foreign(device, theirs), 1, grid=1)
    _, ours = await device.holding(2)
    assert device.ready() == [producer]
    device.release(producer)
    assert device.ready() == [ours]


async def test_each_launch_follows_what_was_queued_before_its_own_call(sched, device, theirs):
    x = Foreign(device, theirs)
    batch = gpusched.Batch().launch(add, x, 1, grid=1)
    for _ in range(3):
        producer = occupy(device, theirs)
        launch = await sched.submit(batch)
        await device.holding(2)
        assert device.ready() == [producer]
        device.release()
        await launch


async def test_the_producer_is_read_at_the_call_even_if_loading_comes_first(
    sched, device, theirs, start
):
    producer, x = occupy(device, theirs), Foreign(device, theirs)
    with device.stall("load_module"):
        await start(sched.launch(kernel("cold", "unsigned* x"), x, grid=1))
        x.__cuda_array_interface__["stream"] = device.create_stream()
    await device.holding(2)
    assert device.ready() == [producer]


async def test_a_named_stream_replaces_the_arrays_own(sched, device, theirs):
    own, named = occupy(device, theirs), occupy(device, device.create_stream())
    await sched.submit(add, Foreign(device, theirs), 1, grid=1, stream=named.stream)
    *_, ours = await device.holding(3)
    assert device.ready() == [own, named]
    device.release(named)
    assert device.ready() == [own, ours]


async def test_a_capturing_stream_is_refused_at_the_call_or_at_the_pump(narrow, device, theirs):
    await plug(narrow, device)
    queued = await narrow.submit(mark, 1, grid=1, stream=theirs)
    device.capturing = theirs
    assert isinstance(await error_of(narrow.submit(mark, 2, grid=1, stream=theirs)), ArgumentError)
    device.release()
    assert "captured" in str(await error_of(queued))
    assert device.marks == []


@pytest.mark.parametrize("is_refused", [False, True], ids=["done", "refused"])
async def test_an_array_that_names_a_stream_is_dropped_like_any_other(
    sched, device, theirs, is_refused
):
    box = [Foreign(device, theirs)]
    reference = weakref.ref(box[0])
    if is_refused:
        device.fail_next("launch", GpuSchedError("no"))
    launch = await sched.submit(add, box.pop(), 1, grid=1)
    await sched.drain()
    assert is_gone(reference), launch


async def test_hand_off_returns_at_once_and_holds_the_stream_back(sched, device, theirs):
    launch = await plug(sched, device)
    await launch.hand_off(theirs)
    ours, consumer = device.issued[0], occupy(device, theirs)
    assert (launch.state, device.ready()) == ("running", [ours])
    device.release(ours)
    assert device.ready() == [consumer]


async def test_hand_off_of_a_launch_that_never_runs_raises_its_error(narrow, device, theirs, start):
    await plug(narrow, device)
    launch = await narrow.submit(mark, 1, grid=1)
    call = await start(launch.hand_off(theirs))
    launch.cancel()
    assert isinstance((await call.ended()).error, LaunchCancelled)
    device.release()
    assert isinstance(await error_of(launch.hand_off(theirs)), LaunchCancelled)


async def test_streams_need_a_gpu(open_scheduler):
    sched = await open_scheduler(Device())
    launch = await sched.launch(mark, 1, grid=1)
    for call in launch.hand_off(5), sched.launch(mark, 1, grid=1, stream=5):
        assert isinstance(await error_of(call), gpusched.UnsupportedFeature)


async def test_a_launch_event_fires_before_its_launch_finishes(sched, device, start):
    event = LaunchEvent()
    attrs = LaunchAttributes().launch_completion_event(event)
    for _ in range(2):
        first = await plug(sched, device)
        launch = await sched.submit(mark, 1, grid=1, attrs=attrs, after=first)
        waiter = await start(event)
        blocker, _ = await device.holding(2)
        assert not event.is_set()
        device.release(blocker)
        await waiter.ended()
        assert (event.is_set(), launch.state) == (True, "running")
        device.release()
        await launch
    await sched.aclose()
    assert device.resources() == 0


@pytest.mark.parametrize("ending", ["cancelled", "refused"])
async def test_the_event_of_a_launch_that_never_runs_raises_its_error(narrow, device, ending):
    event = LaunchEvent()
    await plug(narrow, device)
    attrs = LaunchAttributes().launch_completion_event(event)
    launch = await narrow.submit(mark, 1, grid=1, attrs=attrs)
    if ending == "cancelled":
        launch.cancel()
    device.fail_next("launch", GpuSchedError("no"))
    device.release()
    assert ending in str(await error_of(event))
    assert not event.is_set()


async def test_a_dependent_launch_starts_early_only_behind_its_one_predecessor(sched, device):
    attrs = LaunchAttributes().programmatic_stream_serialization()
    device.hold()
    first, second = [await sched.submit(mark, 1, grid=1) for _ in range(2)]
    await sched.submit(mark, 2, grid=1, attrs=attrs, after=first)
    await sched.submit(mark, 3, grid=1, attrs=attrs, after=first)  # no longer the tail
    await sched.submit(mark, 4, grid=1, attrs=attrs, after=[first, second])
    await sched.submit(mark, 5, grid=1, attrs=attrs)
    issued = await device.holding(6)
    assert [work.scalar(0, "int32") for work in issued if work.spec.attributes] == [2]
