"""The builder of launch attributes, the bytes that it makes, and the events that it names."""

import copy
import ctypes
import functools
import gc
import pickle
import weakref

import anyio
import numpy as np
import pytest

from gpusched import GpuSchedError, LaunchCancelled, ValidationCode, ValidationError
from gpusched._describe.attributes import LaunchAttributes, encode
from gpusched._describe.events import LaunchEvent

NONE = LaunchAttributes()
ARRAY = np.zeros(4)
EVENT = LaunchEvent()
ADDRESS, HANDLE = 0x7F12_3456_789A_BC00, 0x55AA_1234_5678_9ABC


# Layout


@pytest.fixture
def cuda():
    return pytest.importorskip("cuda.bindings.driver")


def entry(cuda, name, fields):
    """The bytes of an attribute as cuda-python lays it out."""
    attribute = cuda.CUlaunchAttribute()
    attribute.id = getattr(cuda.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    for path, value in fields.items():
        *owners, field = path.split(".")
        if isinstance(value, str):
            enum, member = value.split(".")
            value = getattr(getattr(cuda, enum), member)
        setattr(functools.reduce(getattr, owners, attribute.value), field, value)
    return ctypes.string_at(attribute.getPtr(), 72)


def test_an_entry_is_72_bytes_with_its_value_at_8(cuda):
    attribute = cuda.CUlaunchAttribute()
    assert attribute.value.getPtr() - attribute.getPtr() == 8
    assert 8 + len(attribute.value.pad) == 72 == len(NONE.cooperative()._encoded)


@pytest.mark.parametrize(
    ("attrs", "name", "fields"),
    [
        (NONE.cooperative(), "COOPERATIVE", {"cooperative": 1}),
        (NONE.cuda_priority(-3), "PRIORITY", {"priority": -3}),
        (
            NONE.cluster(2, 3, 5),
            "CLUSTER_DIMENSION",
            {"clusterDim.x": 2, "clusterDim.y": 3, "clusterDim.z": 5},
        ),
        (
            NONE.preferred_cluster(4, 3, 2),
            "PREFERRED_CLUSTER_DIMENSION",
            {"preferredClusterDim.x": 4, "preferredClusterDim.y": 3, "preferredClusterDim.z": 2},
        ),
        *(
            (
                NONE.cluster_scheduling_policy(policy),
                "CLUSTER_SCHEDULING_POLICY_PREFERENCE",
                {
                    "clusterSchedulingPolicyPreference": "CUclusterSchedulingPolicy."
                    f"CU_CLUSTER_SCHEDULING_POLICY_{policy.upper()}"
                },
            )
            for policy in ("default", "spread", "load_balancing")
        ),
        (
            NONE.programmatic_stream_serialization(),
            "PROGRAMMATIC_STREAM_SERIALIZATION",
            {"programmaticStreamSerializationAllowed": 1},
        ),
        (
            NONE.programmatic_event(EVENT, trigger_at_block_start=True),
            "PROGRAMMATIC_EVENT",
            {"programmaticEvent.event": HANDLE, "programmaticEvent.triggerAtBlockStart": 1},
        ),
        (NONE.programmatic_event(EVENT), "PROGRAMMATIC_EVENT", {"programmaticEvent.event": HANDLE}),
        (
            NONE.launch_completion_event(EVENT),
            "LAUNCH_COMPLETION_EVENT",
            {"launchCompletionEvent.event": HANDLE},
        ),
        (
            NONE.access_policy_window(ARRAY, hit_ratio=0.6),
            "ACCESS_POLICY_WINDOW",
            {
                "accessPolicyWindow.base_ptr": ADDRESS,
                "accessPolicyWindow.num_bytes": 2**33,
                "accessPolicyWindow.hitRatio": 0.6,
                "accessPolicyWindow.hitProp": "CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING",
                "accessPolicyWindow.missProp": "CUaccessProperty.CU_ACCESS_PROPERTY_STREAMING",
            },
        ),
        (
            NONE.memory_sync_domain("remote"),
            "MEM_SYNC_DOMAIN",
            {"memSyncDomain": "CUlaunchMemSyncDomain.CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE"},
        ),
        (
            NONE.memory_sync_domain_map(2, 3),
            "MEM_SYNC_DOMAIN_MAP",
            {"memSyncDomainMap.default_": 2, "memSyncDomainMap.remote": 3},
        ),
        (
            NONE.shared_memory_carveout(75),
            "PREFERRED_SHARED_MEMORY_CARVEOUT",
            {"sharedMemCarveout": 75},
        ),
        (NONE.raw(0, b"abc"), "IGNORE", {"pad": b"abc".ljust(64, b"\0")}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes_are_those_of_cuda_python(cuda, attrs, name, fields):
    ours = encode(attrs, window=(ADDRESS, 2**33), events=[HANDLE] * len(attrs._events))
    assert ours == entry(cuda, name, fields)


def test_plain_attributes_are_encoded_once():
    attrs = NONE.cluster(2).cooperative()
    assert encode(attrs) is encode(attrs, dependent=False) is attrs._encoded
    assert attrs._encoded == NONE.cooperative()._encoded + NONE.cluster(2)._encoded


def test_each_handle_goes_to_its_own_event():
    begun, triggered = LaunchEvent(), LaunchEvent()
    attrs = NONE.launch_completion_event(begun).programmatic_event(triggered)
    handles = {begun: 111, triggered: 222}
    assert encode(attrs, events=[handles[event] for event in attrs._events]) == (
        encode(NONE.programmatic_event(triggered), events=[222])
        + encode(NONE.launch_completion_event(begun), events=[111])
    )


def test_stream_serialization_alone_can_be_left_out():
    others = NONE.cluster(2).cuda_priority(-1)
    attrs = others.programmatic_stream_serialization()
    assert attrs._dependent
    assert encode(attrs, dependent=False) == others._encoded != encode(attrs)


# A value


def test_building_leaves_the_original_alone():
    base = LaunchAttributes()
    assert base.cooperative()._cooperative
    assert not base
    assert (base._encoded, base._cooperative, base._cluster) == (b"", False, None)
    with pytest.raises(AttributeError):
        base.cooperative = True


def test_equal_settings_are_equal_in_any_order_and_any_integer_type():
    one = NONE.cluster(2).cooperative().cuda_priority(-1)
    other = NONE.cuda_priority(np.int8(-1)).cooperative().cluster(np.uint64(2), 1, 1)
    assert len({one, other}) == 1
    assert one != one.cluster(2, non_portable=True)
    assert one != one.cuda_priority(-2)


def test_setting_twice_replaces():
    assert NONE.cluster(16, non_portable=True).cluster(2) == NONE.cluster(2)
    assert NONE.raw(40, b"a").raw(41, b"b").raw(40, b"c") == NONE.raw(40, b"c").raw(41, b"b")
    assert NONE.cooperative().cooperative(False) == NONE


def test_non_portable_survives_later_settings():
    attrs = NONE.cluster(16, non_portable=True).cuda_priority(0).cooperative(False)
    assert attrs._non_portable


def test_arrays_and_events_count_by_identity():
    window, completion = NONE.access_policy_window, NONE.launch_completion_event
    assert len({window(ARRAY), window(ARRAY), window(ARRAY.copy())}) == 2
    assert len({completion(EVENT), completion(EVENT), completion(LaunchEvent())}) == 2


def test_a_window_keeps_its_array_alive_and_no_longer():
    array = np.zeros(4)
    watch = weakref.ref(array)
    attrs = NONE.access_policy_window(array).cooperative()
    del array
    gc.collect()
    assert attrs._window_array is watch() is not None
    del attrs
    assert watch() is None


def test_a_raw_payload_is_copied_and_may_fill_the_value():
    payload = bytearray(range(64))
    attrs = NONE.raw(40, payload)
    payload[0] = 255
    assert encode(attrs.cooperative())[-64:] == bytes(range(64))


def test_pickling_keeps_the_value():
    attrs = NONE.cluster(16, non_portable=True).cooperative().raw(40, b"\1")
    clone = pickle.loads(pickle.dumps(attrs))
    assert {clone} == {attrs}
    assert (repr(clone), clone._cluster) == (repr(attrs), (16, 1, 1))


@pytest.mark.parametrize(
    "attrs", [NONE.access_policy_window(ARRAY), NONE.launch_completion_event(EVENT)]
)
def test_an_array_or_event_can_be_copied_with_its_attributes_but_not_pickled(attrs):
    assert copy.copy(attrs) == copy.deepcopy(attrs) == attrs
    with pytest.raises(ValidationError, match="only in this process"):
        pickle.dumps(attrs)


def test_repr_is_the_code_that_builds_it():
    assert repr(NONE) == "LaunchAttributes()"
    assert repr(NONE.cluster(9, non_portable=True).memory_sync_domain("remote").raw(40, b"a")) == (
        "LaunchAttributes().cluster(9, 1, 1, non_portable=True)"
        ".memory_sync_domain('remote').raw(40, b'a')"
    )


# Refusals


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: NONE.cluster(0), "cluster x is 0"),
        (lambda: NONE.cluster(2, -1), "cluster y is -1"),
        (lambda: NONE.cluster(2**32 + 2), "cluster x is 4294967298"),
        (lambda: NONE.cluster((2, 1, 1)), "must be an integer, not tuple"),
        (lambda: NONE.cluster(2, non_portable="no"), "True or False"),
        (lambda: NONE.preferred_cluster(2.0), "must be an integer, not float"),
        (lambda: NONE.cooperative("false"), "True or False"),
        (lambda: NONE.cuda_priority(2**31), "cuda_priority is 2147483648"),
        (lambda: NONE.cuda_priority(True), "not bool"),
        (lambda: NONE.cluster_scheduling_policy("fast"), "one of 'default', 'spread'"),
        (lambda: NONE.memory_sync_domain(1), "one of 'default', 'remote', not int"),
        (lambda: NONE.memory_sync_domain_map(0, 256), "remote is 256"),
        (lambda: NONE.shared_memory_carveout(101), "from 0 to 100"),
        (lambda: NONE.shared_memory_carveout(0.5), "must be an integer"),
        (lambda: NONE.access_policy_window(None), "device array, not NoneType"),
        (lambda: NONE.access_policy_window(ADDRESS), "device array, not int"),
        (lambda: NONE.access_policy_window(ARRAY, hit_ratio=1.5), "from 0 to 1"),
        (lambda: NONE.access_policy_window(ARRAY, hit_ratio=-0.1), "from 0 to 1"),
        (lambda: NONE.access_policy_window(ARRAY, hit_ratio=float("nan")), "from 0 to 1"),
        (lambda: NONE.access_policy_window(ARRAY, hit_ratio="1"), "must be a number"),
        (lambda: NONE.access_policy_window(ARRAY, miss="persisting"), "miss must be one of"),
        (lambda: NONE.programmatic_event(HANDLE), "LaunchEvent"),
        (lambda: NONE.programmatic_event(EVENT).launch_completion_event(EVENT), "a second"),
        (lambda: NONE.raw(40, bytes(65)), "65 bytes exceeds the 64"),
        (lambda: NONE.raw(40, np.zeros(9)), "72 bytes exceeds the 64"),
        (lambda: NONE.raw(40, 1), "must be bytes, not int"),
        (lambda: NONE.raw(-1, b""), "id is -1"),
        (lambda: NONE.raw(4, bytes(12)), r"Use \.cluster\("),
        (lambda: NONE.raw(13, b"\1"), "graph"),
        (lambda: NONE.raw(3, b"\1"), r"Scheduler\(sync_policy="),
        (lambda: NONE.synchronization_policy("spin"), r"Scheduler\(sync_policy="),
    ],
)
def test_a_bad_value_is_refused_where_it_is_written(build, words):
    with pytest.raises(ValidationError, match=words) as caught:
        build()
    assert caught.value.code is ValidationCode.ATTRIBUTE


@pytest.mark.parametrize("number", [1, 2, *range(4, 13), 14])
def test_raw_points_to_a_method_that_exists(number):
    with pytest.raises(ValidationError) as caught:
        NONE.raw(number, b"")
    method = str(caught.value).split("Use .")[1].split("(")[0]
    assert hasattr(LaunchAttributes, method)


# Events


class Source:
    """Stands in for the scheduler's side of one launch."""

    def __init__(self):
        self.fired, self.error, self.settled = False, None, anyio.Event()

    def settle(self, error=None):
        self.fired, self.error = error is None, error
        self.settled.set()

    async def wait(self):
        await self.settled.wait()
        if self.error:
            raise self.error


@pytest.mark.anyio
async def test_awaiting_an_unused_event_raises_rather_than_hangs():
    event = LaunchEvent()
    assert not event.is_set()
    with pytest.raises(GpuSchedError, match="No launch has been admitted"):
        await event


@pytest.mark.anyio
async def test_any_number_of_tasks_wait_until_the_event_fires():
    event, woken = LaunchEvent(), []
    event._source = source = Source()

    async def wait():
        await event
        woken.append(event.is_set())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(wait)
        tasks.start_soon(wait)
        await anyio.wait_all_tasks_blocked()
        assert (woken, repr(event)) == ([], "<LaunchEvent pending>")
        source.settle()
    assert (woken, repr(event)) == ([True, True], "<LaunchEvent fired>")


@pytest.mark.anyio
async def test_an_event_stands_for_its_latest_launch():
    event, first, second = LaunchEvent(), Source(), Source()
    first.settle()
    second.settle(LaunchCancelled("never ran"))

    event._source = first
    await event
    event._source = second
    assert not event.is_set()
    with pytest.raises(LaunchCancelled):
        await event
