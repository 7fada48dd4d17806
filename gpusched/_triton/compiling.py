"""Compiling a specialisation with Triton. This blocks, and needs no GPU."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

from .._compile import Build, Target, build
from .._describe import triton_types
from .._describe.attributes import LaunchAttributes
from .._describe.errors import CompileError, Diagnostic, UnsupportedFeature
from .._describe.kernel import Module
from .._describe.parameters import Parameter
from .._describe.reconcile import reconcile
from .._describe.signature import parse_signature
from .._guard.validation import as_attributes
from .specialization import Specialization
from .writes import written_parameters

_SCRATCH_POINTERS = ("void*", "void*")  # global memory, and the profiler's


@dataclass(frozen=True, slots=True)
class TritonBuild(Build):
    """A build, and what Triton's own launcher would add to each launch of it.

    A program is what Triton's grid counts. `scratch_bytes` is the global memory that each needs.
    """

    shared_bytes: int = 0
    blocks_per_program: int = 1
    scratch_bytes: int = 0
    is_cooperative: bool = False
    is_dependent: bool = False
    needs_more: bool = False  # than shared memory, as most kernels do not

    def attributes(self, given: object) -> LaunchAttributes | None:
        """The launch's own attributes, with those that the code was compiled to expect."""
        attrs, blocks = as_attributes(given) or LaunchAttributes(), self.blocks_per_program
        if blocks > 1:
            attrs = attrs.cluster(blocks, non_portable=blocks > 8)
            attrs = attrs.cluster_scheduling_policy("spread")
        if self.is_cooperative:
            attrs = attrs.cooperative()
        return (attrs.programmatic_stream_serialization() if self.is_dependent else attrs) or None


def build_specialization(chosen: Module, target: Target) -> TritonBuild:
    if not isinstance(chosen, Specialization):
        raise UnsupportedFeature("The module of a Triton kernel has no variables or other kernels.")
    name = chosen.function.name
    if not target.cubin and chosen.options.get("num_ctas") not in (None, 1):
        raise UnsupportedFeature(f"{name}: num_ctas needs clusters. Use a GPU backend.")
    try:
        code, metadata, written = _compile(chosen, target)
    except Exception as error:
        raise _failure(chosen, error) from error
    if metadata.profile_scratch_size:
        raise UnsupportedFeature(
            f"{name} is instrumented by Triton's profiler, which only Triton's own launcher feeds. "
            "Launch it as usual inside `sched.call`."
        )

    module = Module.from_cubin(code) if target.cubin else Module.from_ptx(code)
    built = build(module, target, [metadata.name])
    entry = built.entries[metadata.name]
    parameters, _ = reconcile(name, _parameters(chosen, written), entry.parameters)
    block = 32 * metadata.num_warps, 1, 1
    built = replace(
        built, entries={name: replace(entry, parameters=parameters, required_block=block)}
    )
    flags = metadata.launch_cooperative_grid, metadata.launch_pdl
    return TritonBuild(
        **{field.name: getattr(built, field.name) for field in fields(Build)},
        shared_bytes=metadata.shared,
        blocks_per_program=metadata.num_ctas,
        scratch_bytes=metadata.global_scratch_size * metadata.num_ctas,
        is_cooperative=metadata.launch_cooperative_grid,
        is_dependent=metadata.launch_pdl,
        needs_more=any((metadata.num_ctas > 1, *flags, metadata.global_scratch_size)),
    )


def _compile(chosen: Specialization, target: Target) -> tuple[Any, Any, set[int]]:
    """The code, Triton's metadata, and the positions of the arguments that it may write."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.experimental.gluon._runtime import GluonASTSource

    jit = chosen.function.jit
    source = (GluonASTSource if jit.is_gluon() else ASTSource)(
        jit,
        {name: chosen.types.get(name, "constexpr") for name in jit.arg_names},
        chosen.constants,
        {(jit.arg_names.index(name),): [["tt.divisibility", 16]] for name in chosen.divisible},
    )
    device = GPUTarget("cuda", _architecture(chosen, target), 32)
    options = {"debug": bool(jit.debug or triton.knobs.runtime.debug), **chosen.options}
    compiled = triton.compile(source, target=device, options=options)

    written = set(range(len(chosen.types)))
    for file, path in compiled.metadata_group.items():
        if file.endswith(".ttir"):  # which a Gluon kernel lacks
            written = written_parameters(path, make_backend(device))
    return compiled.asm["cubin" if target.cubin else "ptx"], compiled.metadata, written


def _architecture(chosen: Specialization, target: Target) -> int:
    if target.cubin:
        return target.architecture
    # A backend that interprets PTX has no tensor cores, and for sm_70 Triton uses none, even in
    # `tl.dot`. But it has the e4m3 type only from sm_89.
    has_e4m3 = any(name.endswith("fp8e4nv") for name in chosen.types.values())
    return min(target.architecture, 89 if has_e4m3 else 70)


def _parameters(chosen: Specialization, written: set[int]) -> tuple[Parameter, ...]:
    types = [
        triton_types.as_const(name) if triton_types.is_pointer(name) and n not in written else name
        for n, name in enumerate(chosen.types.values())
    ]
    # The names are added afterwards, since one may be a keyword of C.
    parameters = list(
        parse_signature(", ".join([*map(triton_types.to_c, types), *_SCRATCH_POINTERS]))
    )
    for n, position in enumerate(chosen.positions):
        source = chosen.function.parameters[position]
        parameters[n] = replace(parameters[n], name=source.name, extent=source.extent)
    return tuple(parameters)


def _failure(chosen: Specialization, error: BaseException) -> CompileError:
    """Triton raises one error for each function on the way to the fault, the last at its root."""
    jit = chosen.function.jit
    line = getattr(getattr(error, "node", None), "lineno", None)
    messages = [str(error)]
    while error.__cause__ is not None:
        error = error.__cause__
        messages.append(str(error))

    diagnostic = Diagnostic(
        "error",
        getattr(error, "error_message", None) or str(error),
        chosen.function.name,
        jit.fn.__code__.co_filename,
        line and _line_of_def(jit) + line - 1,
    )
    log = "\n".join(messages)
    given = ", ".join(
        f"{name}: {chosen.types[name]}"
        if name in chosen.types
        else f"{name}={chosen.constants[name]}"
        for name in jit.arg_names
    )
    summary = f"Triton cannot compile {chosen.function.name}({given})."
    return CompileError(f"{summary}\n{log}", log=log, diagnostics=(diagnostic,))


def _line_of_def(jit: Any) -> int:
    """Triton counts lines from the `def`, below the decorators."""
    above = next(n for n, text in enumerate(jit.raw_src) if text.lstrip().startswith("def "))
    return int(jit.starting_line_number + above)
