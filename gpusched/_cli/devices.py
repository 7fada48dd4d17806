"""Naming a device on the command line, and describing one."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import TypedDict

from .._describe.info import DeviceInfo


class DeviceReport(TypedDict):
    index: int
    name: str
    architecture: str
    sm_count: int
    total_memory: int | None
    driver_version: str | None


def add_device_options(parser: ArgumentParser, backend_help: str) -> None:
    parser.add_argument("--backend", metavar="NAME", help=backend_help)
    parser.add_argument(
        "--device", type=int, default=0, metavar="N", help="the device's index (default: 0)"
    )


def report_on(device: DeviceInfo) -> DeviceReport:
    major, minor = device.compute_capability
    driver = device.driver_version
    return DeviceReport(
        index=device.index,
        name=device.name,
        architecture=f"sm_{major}{minor}",
        sm_count=device.sm_count,
        total_memory=device.total_memory,
        driver_version=f"{driver // 1000}.{driver % 1000 // 10}" if driver else None,
    )


def in_words(device: DeviceReport) -> str:
    facts = [device["architecture"], f"{device['sm_count']} SMs"]
    if device["total_memory"]:
        facts.append(f"{device['total_memory'] / 2**30:.1f} GiB")
    if device["driver_version"]:
        facts.append(f"driver for CUDA {device['driver_version']}")
    return f"{device['name']} ({', '.join(facts)})"
