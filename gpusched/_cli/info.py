"""`gpusched info`: what is installed, what works, and why the rest does not."""

from __future__ import annotations

import logging
import platform
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import TypedDict

import anyio

from .. import BackendUnavailable, GpuSchedError, Scheduler
from .._compile import Target, toolkit
from .._compile.nvcc_search import find_nvcc
from .._run.engine import engine
from .._run.plugins.choice import EXTRAS, Plugins
from .._run.plugins.discovery import PLUGIN_ERRORS, described
from . import devices
from .outcome import Status, print_json, print_rows

SUMMARY = "show the devices, each backend's state, and versions"

PACKAGES = {
    "gpusched": ["gpusched-cuda"],
    "anyio": ["anyio"],
    "numpy": ["numpy"],
    "cuda-bindings": ["cuda-bindings"],
    "cupy": ["cupy-cuda13x", "cupy-cuda12x", "cupy"],
    "llvmlite": ["llvmlite"],
}


class BackendReport(TypedDict):
    name: str
    available: bool
    reason: str | None
    pump: str | None
    capabilities: list[str]
    devices: list[devices.DeviceReport]


class Report(TypedDict):
    default_backend: str | None
    why_no_default: str | None
    backends: list[BackendReport]
    failed_plugins: list[str]
    core_compiled: bool
    versions: dict[str, str | None]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: Namespace) -> Status:
    with _quiet():
        report = _gather()
    if options.json:
        print_json(report)
    else:
        _print(report)
    return Status.OK


@contextmanager
def _quiet() -> Iterator[None]:
    """Every scheduler would log each failed plugin again, and the report has them all."""
    logger, handler = logging.getLogger("gpusched"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _gather() -> Report:
    plugins = Plugins()
    try:
        default, why_no_default = plugins.choose(None, frozenset()).name, None
    except GpuSchedError as error:
        default, why_no_default = None, str(error)
    names = dict.fromkeys([*EXTRAS, *plugins._offers])
    return Report(
        default_backend=default,
        why_no_default=why_no_default,
        backends=[_try_backend(plugins, name) for name in names],
        failed_plugins=plugins._hooks.failures,
        core_compiled=not engine.__file__.endswith(".py"),
        versions=_versions(),
    )


def _try_backend(plugins: Plugins, name: str) -> BackendReport:
    """Only opening a scheduler shows that a backend works, and which pump it gets."""
    report = BackendReport(
        name=name, available=False, reason=None, pump=None, capabilities=[], devices=[]
    )

    async def open_and_close(sched: Scheduler) -> str:
        async with sched:
            return sched.statistics().pump

    try:
        backend = plugins.choose(name, frozenset())
        report["capabilities"] = sorted(backend.capabilities)
        report["devices"] = [devices.report_on(device) for device in backend.devices()]
        report["pump"] = anyio.run(open_and_close, Scheduler(backend))
    except BackendUnavailable as error:
        # The outer error only adds the backend's name.
        cause = error.__cause__
        report["reason"] = str(cause if isinstance(cause, BackendUnavailable) else error)
    except PLUGIN_ERRORS as error:
        report["reason"] = described(error)
    else:
        report["available"] = True
    return report


def _versions() -> dict[str, str | None]:
    try:
        nvrtc = toolkit.find_nvrtc()
    except BackendUnavailable:
        nvrtc = None
    linker = toolkit.find_nvjitlink()
    return {
        "Python": platform.python_version(),
        **{name: _installed(choices) for name, choices in PACKAGES.items()},
        "NVRTC": "{}.{}".format(*nvrtc.version) if nvrtc else None,
        "nvJitLink": "{}.{}".format(*linker.version) if linker else None,
        "nvcc": _nvcc_version(),
    }


def _nvcc_version() -> str | None:
    with suppress(GpuSchedError):
        return "{}.{}".format(*find_nvcc(Target((0, 0), None, cubin=False)).version)
    return None


def _installed(distributions: list[str]) -> str | None:
    found = (package for name in distributions for package in metadata.distributions(name=name))
    return next((package.version for package in found), None)


def _print(report: Report) -> None:
    print(f"Default backend: {report['default_backend'] or 'none'}")
    if report["why_no_default"]:
        print(f"  {report['why_no_default']}")

    print("\nBackends")
    print_rows({backend["name"]: _in_words(backend) for backend in report["backends"]})

    if report["failed_plugins"]:
        print("\nFailed plugins")
        for failure in report["failed_plugins"]:
            print(f"  {failure}")

    print(f"\nCore: {'compiled' if report['core_compiled'] else 'pure Python'}")
    print("\nVersions")
    print_rows({name: version or "not found" for name, version in report["versions"].items()})


def _in_words(backend: BackendReport) -> str:
    if backend["available"]:
        state = f"available, with the {backend['pump']} pump"
    else:
        state = f"unavailable: {backend['reason']}"
    listed = [f"device {each['index']}: {devices.in_words(each)}" for each in backend["devices"]]
    return "\n".join([state, *listed])
