"""An attribute that something lacks is refused, never dropped."""

import dataclasses

import numpy as np
import pytest

from gpusched import UnsupportedFeature, ValidationCode, ValidationError
from gpusched._describe.attributes import LaunchAttributes
from gpusched._describe.events import LaunchEvent
from gpusched._guard.attribute_support import check_window, required_capabilities
from gpusched.backend import Capability
from gpusched.validation import LaunchConfig, validate_launch
from guard.verdicts import H100, device, kernel

NONE = LaunchAttributes()

# Each method, a use of it, the capability that it needs, and the first driver to have it.
ATTRIBUTES = {
    "access_policy_window": ((np.zeros(1),), Capability.ACCESS_POLICY, 12000),
    "cluster": ((2,), Capability.CLUSTERS, 12000),
    "cluster_scheduling_policy": (("spread",), Capability.CLUSTERS, 12000),
    "cooperative": ((), Capability.COOPERATIVE, 12000),
    "cuda_priority": ((-1,), Capability.LAUNCH_PRIORITY, 12000),
    "launch_completion_event": ((LaunchEvent(),), Capability.LAUNCH_EVENTS, 12030),
    "memory_sync_domain": (("remote",), Capability.MEMORY_SYNC_DOMAINS, 12000),
    "memory_sync_domain_map": ((0, 1), Capability.MEMORY_SYNC_DOMAINS, 12000),
    "preferred_cluster": ((4,), Capability.CLUSTERS, 12080),
    "programmatic_event": ((LaunchEvent(),), Capability.LAUNCH_EVENTS, 12000),
    "programmatic_stream_serialization": ((), Capability.DEPENDENT_LAUNCH, 12000),
    "raw": ((17, b"\1"), Capability.RAW_ATTRIBUTES, 13020),
    "shared_memory_carveout": ((50,), Capability.CARVEOUT, 12050),
}


def use(method):
    return getattr(NONE, method)(*ATTRIBUTES[method][0])


def validate(attrs, device_info=H100, name="plain"):
    validate_launch(LaunchConfig(4, 32, attrs=attrs), kernel(name), device_info)


def test_every_method_of_the_builder_is_covered_here():
    methods = {name for name in dir(LaunchAttributes) if not name.startswith("_")}
    assert methods == {*ATTRIBUTES, "synchronization_policy"}


@pytest.mark.parametrize("method", ATTRIBUTES)
def test_each_attribute_names_the_capability_that_it_needs(method):
    [(capability, name)] = required_capabilities(use(method), kernel()).items()
    assert capability is ATTRIBUTES[method][1]
    assert name.startswith(f"LaunchAttributes.{method}(")


def test_capabilities_add_up():
    needed = required_capabilities(NONE.cluster(2).cooperative(), kernel())
    assert set(needed) == {Capability.CLUSTERS, Capability.COOPERATIVE}


@pytest.mark.parametrize("attrs", [None, NONE, NONE.cooperative(False)])
def test_compiled_cluster_dimensions_need_no_capability(attrs):
    assert required_capabilities(attrs, kernel("cluster2")) == {}


@pytest.mark.parametrize("method", ATTRIBUTES)
def test_each_attribute_needs_the_driver_that_introduced_it(method):
    first = ATTRIBUTES[method][2]
    validate(use(method), device(first), "cluster2")
    validate(use(method), device(None), "cluster2")
    with pytest.raises(UnsupportedFeature, match=f"^cluster2: LaunchAttributes.{method}"):
        validate(use(method), device(first - 10), "cluster2")


def test_an_old_driver_is_told_both_versions():
    with pytest.raises(UnsupportedFeature, match=r"CUDA 12\.5, but this one is for 12\.2\."):
        validate(use("shared_memory_carveout"), device(12020))


def test_an_id_newer_than_we_know_is_left_to_the_driver():
    attrs = NONE.raw(99, b"")
    validate(attrs)
    assert list(required_capabilities(attrs, kernel())) == [Capability.RAW_ATTRIBUTES]


@pytest.mark.parametrize(
    ("method", "attribute"),
    [
        ("cooperative", "COOPERATIVE_LAUNCH"),
        ("cluster", "CLUSTER_LAUNCH"),
        ("cluster_scheduling_policy", "CLUSTER_LAUNCH"),
        ("access_policy_window", "MAX_ACCESS_POLICY_WINDOW_SIZE"),
        ("cuda_priority", "STREAM_PRIORITIES_SUPPORTED"),
    ],
)
def test_a_device_that_denies_a_feature_is_believed(method, attribute):
    with pytest.raises(UnsupportedFeature, match=f"{method}.*{attribute} is 0"):
        validate(use(method), device(**{attribute: 0}))


@pytest.mark.parametrize(
    "method", ["cluster", "programmatic_event", "programmatic_stream_serialization"]
)
def test_compute_capability_decides_where_the_device_does_not_say(method):
    silent = dataclasses.replace(H100, attributes={})
    validate(use(method), silent)
    with pytest.raises(UnsupportedFeature, match=r"compute capability 9\.0, but .* has 8\.9"):
        validate(use(method), dataclasses.replace(silent, compute_capability=(8, 9)))


@pytest.mark.parametrize(
    ("legal", "illegal", "requested", "limit"),
    [
        (NONE.cuda_priority(0), NONE.cuda_priority(1), 1, 0),
        (NONE.cuda_priority(-5), NONE.cuda_priority(-6), -6, -5),
        (NONE.memory_sync_domain_map(3, 0), NONE.memory_sync_domain_map(4, 0), 4, 3),
        (NONE.memory_sync_domain_map(0, 3), NONE.memory_sync_domain_map(0, 4), 4, 3),
    ],
)
def test_values_are_held_to_the_devices_range(legal, illegal, requested, limit):
    validate(legal)
    with pytest.raises(ValidationError) as caught:
        validate(illegal)
    error = caught.value
    assert (error.code, error.requested, error.limit) == (
        ValidationCode.ATTRIBUTE,
        requested,
        limit,
    )


def test_a_priority_is_not_judged_against_a_range_that_was_never_given():
    with pytest.raises(ValidationError, match="counts downwards"):
        validate(NONE.cuda_priority(-9))
    validate(NONE.cuda_priority(-9), dataclasses.replace(H100, stream_priority_range=(0, 0)))


def test_a_window_is_held_to_the_devices_size():
    attrs = use("access_policy_window")
    check_window(attrs, 2**27, H100, "lookup")
    with pytest.raises(ValidationError, match=r"^lookup: .* window") as caught:
        check_window(attrs, 2**27 + 1, H100, "lookup")
    assert (caught.value.requested, caught.value.limit) == (2**27 + 1, 2**27)
