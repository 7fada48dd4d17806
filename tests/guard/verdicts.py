"""The recorded H100, its kernels, and the launches that its driver judged."""

import json
from pathlib import Path

from gpusched._describe.attributes import LaunchAttributes
from gpusched._describe.errors import ValidationError
from gpusched._describe.info import DeviceInfo, KernelInfo
from gpusched.validation import LaunchConfig, validate_launch

FOLDER = Path(__file__).parent.parent / "data" / "launch-verdicts"
DEVICE = json.loads((FOLDER / "device.json").read_text())
KERNELS = json.loads((FOLDER / "kernels.json").read_text())
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text().splitlines()]

# What these kernels' PTX says, and no function attribute reports.
DIRECTIVES = {
    "reqntid128": {"required_block": (128, 1, 1)},
    "reqntid16x8": {"required_block": (16, 8, 1)},
    "cluster_max4": {"max_cluster_rank": 4},
}


def device(driver_version=DEVICE["driver_version"], **changed_attributes):
    return DeviceInfo.from_attributes(
        DEVICE["attributes"] | changed_attributes,
        name=DEVICE["name"],
        driver_version=driver_version,
        stream_priority_range=tuple(DEVICE["stream_priority_range"]),
    )


def kernel(name="plain", **changed_attributes):
    attributes = KERNELS[name]["attributes"] | changed_attributes
    return KernelInfo.from_attributes(attributes, name=name, **DIRECTIVES.get(name, {}))


H100 = device()


def config_of(case):
    attrs = LaunchAttributes().cooperative(case["cooperative"])
    if case["cluster"]:
        attrs = attrs.cluster(*case["cluster"], non_portable=case["non_portable"])
    return LaunchConfig(case["grid"], case["block"], case["shared"], attrs)


def is_legal(config, kernel_info, device_info=H100, active_clusters=None):
    try:
        validate_launch(config, kernel_info, device_info, active_clusters=active_clusters)
    except ValidationError:
        return False
    return True
