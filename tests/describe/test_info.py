"""The records of a device and a kernel, built from CUDA's attributes."""

import pickle

import pytest

from gpusched import DeviceInfo, KernelInfo, ValidationError
from guard.verdicts import DEVICE, H100, KERNELS, kernel

OPTIONAL = {
    "CLOCK_RATE": ("clock_khz", 1_980_000),
    "MEMORY_CLOCK_RATE": ("memory_clock_khz", 2_619_000),
    "GLOBAL_MEMORY_BUS_WIDTH": ("memory_bus_bits", 5120),
    "L2_CACHE_SIZE": ("l2_bytes", 50 << 20),
    "INTEGRATED": ("integrated", False),
    "CONCURRENT_KERNELS": ("concurrent_kernels", True),
    "PCI_DOMAIN_ID": ("pci_domain", 0),
    "PCI_BUS_ID": ("pci_bus", 0),
    "PCI_DEVICE_ID": ("pci_device", 6),
}


def without(attributes, name):
    return {key: value for key, value in attributes.items() if key != name}


def test_a_devices_limits_land_in_the_right_fields():
    assert (H100.compute_capability, H100.sm_count, H100.warp_size) == ((9, 0), 132, 32)
    assert (H100.max_block, H100.max_grid) == ((1024, 1024, 64), (2**31 - 1, 65535, 65535))
    assert (H100.max_threads_per_block, H100.max_threads_per_sm) == (1024, 2048)
    assert H100.max_shared_bytes_per_block == 48 << 10
    assert H100.max_shared_bytes_per_block_optin == 227 << 10
    assert H100.max_shared_bytes_per_sm == 228 << 10
    assert H100.attributes == DEVICE["attributes"]


@pytest.mark.parametrize("attribute", OPTIONAL)
def test_a_failed_query_is_none_and_never_zero(attribute):
    field, value = OPTIONAL[attribute]
    assert getattr(H100, field) == value
    partial = DeviceInfo.from_attributes(without(DEVICE["attributes"], attribute))
    assert getattr(partial, field) is None


@pytest.mark.parametrize(
    ("record", "attributes", "missing"),
    [
        (DeviceInfo, DEVICE["attributes"], "MAX_GRID_DIM_Y"),
        (DeviceInfo, DEVICE["attributes"], "WARP_SIZE"),
        (KernelInfo, KERNELS["plain"]["attributes"], "NUM_REGS"),
    ],
)
def test_a_missing_limit_is_an_error_that_names_it(record, attributes, missing):
    with pytest.raises(ValidationError, match=missing):
        record.from_attributes(without(attributes, missing))


def test_a_kernels_needs_land_in_the_right_fields():
    info = kernel("regs80_smem20k")
    assert (info.registers, info.static_shared_bytes, info.local_bytes) == (80, 20000, 816)
    assert info.max_threads_per_block == 768
    assert info.spill_store_bytes is None  # local memory is no proof of a spill


@pytest.mark.parametrize(
    ("name", "dimensions", "required"),
    [("plain", None, False), ("cluster2x2", (2, 2, 1), True), ("explicit_cluster", None, True)],
)
def test_compiled_clusters_are_read(name, dimensions, required):
    assert (kernel(name).required_cluster, kernel(name).cluster_required) == (dimensions, required)


def test_a_record_does_not_follow_the_mapping_that_it_came_from():
    attributes = dict(DEVICE["attributes"])
    info = DeviceInfo.from_attributes(attributes)
    attributes["CLUSTER_LAUNCH"] = 0
    assert info.attributes["CLUSTER_LAUNCH"] == 1


@pytest.mark.parametrize("record", [H100, kernel("cluster2")], ids=["device", "kernel"])
def test_records_are_frozen_picklable_values(record):
    assert {pickle.loads(pickle.dumps(record))} == {record}
    with pytest.raises(AttributeError):
        record.name = "other"
