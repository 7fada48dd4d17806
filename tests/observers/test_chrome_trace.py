import gc
import itertools
import json
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpusched
from gpusched.observers import ChromeTrace
from gpusched.observers._layout import GAP, Run, lay_out
from observers.work import AWKWARD_NAME, ONE, combine, idle, named, produce, scripted

pytestmark = pytest.mark.anyio


def of_phase(events, phase):
    return [event for event in events if event["ph"] == phase]


def end_of(event):
    return event["ts"] + event["dur"]


def arrows(events):
    """Each as the ids of two launches, bound as a viewer binds them."""

    def enclosing(point):
        on_track = (each for each in of_phase(events, "X") if each["tid"] == point["tid"])
        (found,) = (each for each in on_track if each["ts"] < point["ts"] < end_of(each))
        return found["args"]["id"]

    starts = {event["id"]: enclosing(event) for event in of_phase(events, "s")}
    return [(starts.pop(event["id"]), enclosing(event)) for event in of_phase(events, "f")]


@pytest.mark.parametrize("timing", [False, True])
async def test_a_join_has_an_arrow_from_each_stream(timing):
    trace = ChromeTrace()
    backend, sched = scripted(trace, timing=timing)
    async with sched:
        a, b, c = [await sched.empty(4, "float32") for _ in range(3)]
        backend.hold()
        await sched.submit(produce, a, **ONE)
        await sched.submit(produce, b, **ONE)
        await sched.submit(combine, a, b, c, **ONE, tenant=("acme", 7))
        backend.release()

    events = trace.events()
    left, right, join = of_phase(events, "X")
    assert left["tid"] != right["tid"]
    assert join["ts"] > max(end_of(left), end_of(right))
    assert sorted(arrows(events)) == [(e["args"]["id"], join["args"]["id"]) for e in (left, right)]
    assert (join["args"]["tenant"], join["args"]["timed"]) == ("('acme', 7)", timing)

    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert names.keys() == {left["tid"], right["tid"]}
    assert all(name.startswith("stream ") for name in names.values())


@pytest.mark.parametrize("timing", [False, True])
async def test_launches_seen_to_end_together_do_not_overlap_on_their_track(timing):
    trace = ChromeTrace()
    backend, sched = scripted(trace, timing=timing, streams=1)
    async with sched:
        backend.hold()
        launches = [await sched.submit(idle, **ONE) for _ in range(20)]
        await backend.until(lambda: len(backend.issued) == 20)
        backend.release()

    slices = of_phase(trace.events(), "X")
    assert (len(slices), len({each["tid"] for each in slices})) == (20, 1)
    assert all(end_of(a) < b["ts"] for a, b in itertools.pairwise(slices))
    if timing:
        durations = [launch.device_time * 1e6 for launch in launches]
        assert [each["dur"] for each in slices] == pytest.approx(durations, abs=GAP / 1000)


def test_late_news_of_several_ends_is_spread_back_over_their_durations():
    runs = [
        Run(
            id=1,
            stream=0,
            follows=(),
            handed_over_at=0,
            ended_by=900,
            device_time=300,
            succeeded=True,
        ),
        Run(
            id=2,
            stream=1,
            follows=(1,),
            handed_over_at=0,
            ended_by=900,
            device_time=200,
            succeeded=True,
        ),
    ]
    assert lay_out(runs) == {1: (400, 700), 2: (700 + GAP, 900 + GAP)}


def test_a_dependent_that_failed_early_does_not_shorten_its_predecessor():
    runs = [
        Run(1, 0, (), 0, 900, None, succeeded=True),
        Run(2, 0, (), 0, 50, None, succeeded=False),
    ]
    assert lay_out(runs)[1] == (0, 900)


times = st.integers(0, 1000)
facts = st.tuples(
    st.integers(0, 2),
    st.lists(st.integers(-1, 12), max_size=3).map(tuple),
    times,
    times,
    st.none() | times,
    st.booleans(),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(facts, max_size=12))
def test_whatever_the_clocks_say_no_slice_overlaps_what_it_followed(listed):
    runs = [Run(number, *each) for number, each in enumerate(listed)]
    slices = lay_out(runs)
    for earlier, later in itertools.combinations(runs, 2):
        if earlier.stream == later.stream or earlier.id in later.follows:
            assert slices[earlier.id][1] < slices[later.id][0]
    for run in runs:
        start, end = slices[run.id]
        assert run.handed_over_at <= start < end
        assert run.device_time is None or end - start == max(run.device_time, GAP)


async def test_the_queue_is_a_counter_and_what_never_ran_is_a_mark():
    trace = ChromeTrace()
    backend, sched = scripted(trace, max_in_flight=1)
    async with sched:
        backend.hold()
        launches = [await sched.submit(named(name)) for name in "abc"]
        launches[1].cancel()
        backend.release()

    events = trace.events()
    assert [each["name"] for each in of_phase(events, "X")] == ["a", "c"]
    assert [each["args"]["length"] for each in of_phase(events, "C")] == [1, 2, 1, 0]
    (mark,) = of_phase(events, "i")
    assert (mark["name"], mark["args"]["state"]) == ("b", "cancelled")
    assert mark["args"]["error"].startswith("LaunchCancelled: ")


async def test_only_the_last_launches_are_kept_and_no_arrow_dangles():
    trace = ChromeTrace(max_launches=3)
    backend, sched = scripted(trace)
    async with sched:
        array = await sched.empty(4, "float32")
        backend.hold()
        for _ in range(10):
            await sched.submit(produce, array, **ONE)
        backend.release()

    ids = [each["args"]["id"] for each in of_phase(trace.events(), "X")]
    assert len(ids) == 3
    assert arrows(trace.events()) == list(itertools.pairwise(ids))


async def test_each_scheduler_has_its_own_tracks_and_none_is_kept_alive():
    class Tenant:
        pass

    trace, references = ChromeTrace(), []
    for _ in range(2):
        tenant, (_, sched) = Tenant(), scripted(trace)
        async with sched:
            await sched.launch(idle, **ONE, tenant=tenant)
        references += [weakref.ref(tenant), weakref.ref(sched)]

    first, second = of_phase(trace.events(), "X")
    assert first["pid"] != second["pid"]
    assert first["tid"] != second["tid"]
    gc.collect()
    assert [reference() for reference in references[:2]] == [None, None]


async def test_the_file_is_json_in_which_a_users_text_stays_text(tmp_path):
    trace = ChromeTrace()
    _, sched = scripted(trace)
    async with sched:
        await sched.launch(named(AWKWARD_NAME), tenant=AWKWARD_NAME)
        trace.write(tmp_path / "trace.json")

    (launch,) = of_phase(json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"], "X")
    assert launch["name"] == launch["args"]["tenant"] == AWKWARD_NAME.replace("\udc80", r"\udc80")


@pytest.mark.parametrize("limit", [0, None, 1e6])
def test_the_bound_must_be_a_positive_integer(limit):
    with pytest.raises(gpusched.ValidationError, match="max_launches"):
        ChromeTrace(max_launches=limit)
