"""What each launch attribute needs of the driver, the device and the backend."""

from __future__ import annotations

from dataclasses import dataclass

from .._describe.attribute_layout import METHODS, AttributeId
from .._describe.attributes import LaunchAttributes
from .._describe.capabilities import Capability
from .._describe.errors import UnsupportedFeature, ValidationCode, ValidationError
from .._describe.info import DeviceInfo, KernelInfo


@dataclass(frozen=True, slots=True)
class _Needs:
    capability: Capability
    driver: int = 12000
    # The device attribute that is zero where the feature is missing. Where there is none, or it
    # was not queried, the compute capability decides.
    device_attribute: str = ""
    compute_capability: tuple[int, int] = (0, 0)


_CLUSTERS = _Needs(Capability.CLUSTERS, 12000, "CLUSTER_LAUNCH", (9, 0))

_NEEDS: dict[int, _Needs] = {
    AttributeId.ACCESS_POLICY_WINDOW: _Needs(
        Capability.ACCESS_POLICY, 12000, "MAX_ACCESS_POLICY_WINDOW_SIZE", (8, 0)
    ),
    AttributeId.COOPERATIVE: _Needs(Capability.COOPERATIVE, 12000, "COOPERATIVE_LAUNCH", (6, 0)),
    AttributeId.CLUSTER: _CLUSTERS,
    AttributeId.CLUSTER_SCHEDULING_POLICY: _CLUSTERS,
    AttributeId.PREFERRED_CLUSTER: _Needs(Capability.CLUSTERS, 12080, "CLUSTER_LAUNCH", (9, 0)),
    AttributeId.PROGRAMMATIC_STREAM_SERIALIZATION: _Needs(
        Capability.DEPENDENT_LAUNCH, compute_capability=(9, 0)
    ),
    AttributeId.PROGRAMMATIC_EVENT: _Needs(Capability.LAUNCH_EVENTS, compute_capability=(9, 0)),
    AttributeId.LAUNCH_COMPLETION_EVENT: _Needs(Capability.LAUNCH_EVENTS, 12030),
    AttributeId.CUDA_PRIORITY: _Needs(
        Capability.LAUNCH_PRIORITY, 12000, "STREAM_PRIORITIES_SUPPORTED"
    ),
    AttributeId.MEMORY_SYNC_DOMAIN: _Needs(Capability.MEMORY_SYNC_DOMAINS),
    AttributeId.MEMORY_SYNC_DOMAIN_MAP: _Needs(Capability.MEMORY_SYNC_DOMAINS),
    AttributeId.SHARED_MEMORY_CARVEOUT: _Needs(
        Capability.CARVEOUT, 12050, compute_capability=(7, 0)
    ),
    16: _Needs(Capability.RAW_ATTRIBUTES, 13000),  # NVLink-centric scheduling
    17: _Needs(Capability.RAW_ATTRIBUTES, 13020),  # portable cluster size mode
    18: _Needs(Capability.RAW_ATTRIBUTES, 13020),  # shared memory mode
}

# An id newer than this table is for the driver to accept or refuse.
_UNKNOWN = _Needs(Capability.RAW_ATTRIBUTES)


def required_capabilities(
    attrs: LaunchAttributes | None, kernel_info: KernelInfo
) -> dict[Capability, str]:
    """What a backend must declare to make this launch, each with the name of what needs it.

    Cluster dimensions compiled into the kernel need nothing: they travel in its image.
    """
    required: dict[Capability, str] = {}
    for number in attrs._settings if attrs else ():
        required.setdefault(_NEEDS.get(number, _UNKNOWN).capability, _name(number))
    return required


def check_support(attrs: LaunchAttributes, device_info: DeviceInfo, kernel_name: str) -> None:
    """Refuse an attribute that the driver or the device lacks, or a value past the device's."""
    for number in attrs._settings:
        needs = _NEEDS.get(number, _UNKNOWN)
        what = f"{kernel_name}: {_name(number)}"
        # The device first: where both are lacking, a newer driver would not help.
        _check_device(needs, device_info, what)
        _check_driver(needs, device_info, what)

    if priority := attrs._settings.get(AttributeId.CUDA_PRIORITY):
        _check_priority(priority.fields[0], device_info, kernel_name)
    if domains := attrs._settings.get(AttributeId.MEMORY_SYNC_DOMAIN_MAP):
        _check_domain(max(domains.fields), device_info, kernel_name)


def check_window(
    attrs: LaunchAttributes, nbytes: int, device_info: DeviceInfo, kernel_name: str
) -> None:
    """Refuse an access-policy window over an array of `nbytes`, if that is too large."""
    limit = device_info.attributes.get("MAX_ACCESS_POLICY_WINDOW_SIZE")
    if attrs._window_array is not None and limit is not None and nbytes > limit:
        raise ValidationError(
            f"{kernel_name}: an access-policy window of {nbytes} bytes exceeds the device's limit "
            f"of {limit}. Put the window on the part of the array that is read most.",
            code=ValidationCode.ATTRIBUTE,
            requested=nbytes,
            limit=limit,
        )


def _name(number: int) -> str:
    call = f"{METHODS[number]}()" if number in METHODS else f"raw({number}, ...)"
    return f"LaunchAttributes.{call}"


def _check_device(needs: _Needs, device: DeviceInfo, what: str) -> None:
    reported = device.attributes.get(needs.device_attribute)
    too_old = device.compute_capability < needs.compute_capability
    if reported or (reported is None and not too_old):
        return

    if too_old:
        cause = "needs compute capability {}.{}, but {} has {}.{}".format(
            *needs.compute_capability, device.name, *device.compute_capability
        )
    else:
        cause = f"is not available on {device.name}, whose {needs.device_attribute} is 0"
    raise UnsupportedFeature(f"{what} {cause}. Leave the attribute out, or use another device.")


def _check_driver(needs: _Needs, device: DeviceInfo, what: str) -> None:
    if device.driver_version is not None and device.driver_version < needs.driver:
        raise UnsupportedFeature(
            f"{what} needs a driver for CUDA {_version(needs.driver)}, but this one is for "
            f"{_version(device.driver_version)}. Update the driver, or leave the attribute out."
        )


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _check_priority(priority: int, device: DeviceInfo, kernel_name: str) -> None:
    # The driver takes any number in silence, so cuda_priority(5) would quietly be the least urgent.
    least, greatest = device.stream_priority_range
    range_is_known = least != greatest
    if range_is_known and not greatest <= priority <= least:
        raise ValidationError(
            f"{kernel_name}: cuda_priority({priority}) is outside the device's range. CUDA counts "
            f"downwards: use {least} for the least urgent, down to {greatest} for the most.",
            code=ValidationCode.ATTRIBUTE,
            requested=priority,
            limit=least if priority > least else greatest,
        )


def _check_domain(domain: int, device: DeviceInfo, kernel_name: str) -> None:
    count = device.attributes.get("MEM_SYNC_DOMAIN_COUNT")
    if count is not None and domain >= count:
        raise ValidationError(
            f"{kernel_name}: memory_sync_domain_map names domain {domain}, but the device has "
            f"{count}. Use numbers below {count}.",
            code=ValidationCode.ATTRIBUTE,
            requested=domain,
            limit=count - 1,
        )
