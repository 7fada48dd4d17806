"""Describing the kernels of a file for a device, without loading them on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._compile import Build, Entry, Target, build
from .._compile.mangling import source_name
from .._compile.names import templates_in
from .._compile.resources import Resources, resources_in
from .._compile.units import units_of
from .._describe.errors import Diagnostic
from .._describe.image import ResourceUsage
from .._describe.info import DeviceInfo, KernelInfo
from .._describe.kernel import Module
from .._guard.occupancy import largest_block


@dataclass(frozen=True, slots=True)
class Survey:
    kernels: list[KernelInfo]
    templates: list[str]  # those left out, as they have no instance
    warnings: list[Diagnostic]


def survey(module: Module, names: Sequence[str], device: DeviceInfo) -> Survey:
    """Describe the kernels of these names or, given none, all of them."""
    # Aiming at PTX makes the build run ptxas itself, where otherwise it would leave it to a driver.
    target = Target(device.compute_capability, None, cubin=True)
    if not _is_machine_code(module, target):
        target = replace(target, cubin=False)
    if names:
        built = build(module, target, [module.kernel(name).name for name in names])
        entries, templates = dict(built.entries), []
    else:
        built, entries = _build_all(module, target)
        templates = _templates_without_instance(module, built)

    resources = resources_in(built.image)
    kernels = [
        _describe(name, entry, resources[entry.symbol], device) for name, entry in entries.items()
    ]
    warnings = [found for found in built.diagnostics if found.severity == "warning"]
    return Survey(kernels, templates, warnings)


def _build_all(module: Module, target: Target) -> tuple[Build, dict[str, Entry]]:
    """Every kernel, by its name in the source or, for an overload, by its symbol."""
    bare = build(module, target, [])
    counts = Counter(map(source_name, bare.symbols))
    names = {s: source_name(s) if counts[source_name(s)] == 1 else s for s in bare.symbols}

    built = build(module, target, bare.symbols)
    return built, {
        names[symbol]: built.entries[symbol] for symbol in sorted(names, key=names.__getitem__)
    }


def _is_machine_code(module: Module, target: Target) -> bool:
    """Whether it has a file that is loaded as it is."""
    return any(
        part._language in ("cubin", "fatbin") and units_of(part, target, [])[part].cubin
        for part in module._parts or [module]
    )


def _templates_without_instance(module: Module, built: Build) -> list[str]:
    sources = [part for part in module._parts or [module] if part._language == "C++"]
    written = {name for source in sources for name in templates_in(source._code)}
    compiled = {source_name(s).partition("<")[0].rpartition("::")[2] for s in built.symbols}
    return sorted(written - compiled)


def _describe(name: str, entry: Entry, resources: Resources, device: DeviceInfo) -> KernelInfo:
    usage = resources.usage or ResourceUsage(registers=0)  # the validator's word for "unknown"
    info = KernelInfo(
        name=name,
        symbol=entry.symbol,
        parameters=entry.parameters,
        max_threads_per_block=resources.max_threads or device.max_threads_per_block,
        registers=usage.registers,
        static_shared_bytes=usage.shared_bytes,
        local_bytes=usage.local_bytes,
        const_bytes=None,
        spill_store_bytes=entry.usage.spill_store_bytes if entry.usage else None,
        spill_load_bytes=entry.usage.spill_load_bytes if entry.usage else None,
        required_block=entry.required_block,
        required_cluster=resources.required_cluster,
        cluster_required=resources.cluster_required,
        max_cluster_rank=entry.max_cluster_rank,
        needs=replace(entry.needs, dynamic_shared=False),  # --shared-bytes may be left out
        attributes={},
    )
    # The driver's figure takes registers into account as well.
    return replace(info, max_threads_per_block=largest_block(info, device))
