"""LLVM IR to machine code: all that touches llvmlite.

llvmlite releases the GIL in each call, and holds one lock of its own for the whole process. Its
finalizers take that lock too, so one run by the collector on the event loop's thread would wait out
somebody else's compile. Every object here is therefore closed by hand, and kept alive until then.
"""

from __future__ import annotations

import threading
from contextlib import ExitStack

import llvmlite.binding as llvm

from gpusched import CompileError

_lock = threading.Lock()
_open: set[MachineCode] = set()


class MachineCode:
    """A compiled unit. `address` is its `entry` function, and is valid until `close`."""

    def __init__(self, ir: str, entry: str) -> None:
        with _lock, ExitStack() as resources:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            # A context of its own shares nothing with other users of llvmlite, such as Numba.
            context = resources.enter_context(llvm.create_context())
            try:
                module = resources.enter_context(llvm.parse_assembly(ir, context))
                module.verify()
            except RuntimeError as error:
                message = "The cpu backend could not compile this PTX. Check its operands' types."
                raise CompileError(message, log=str(error)) from error
            machine = resources.enter_context(_host_machine())
            module.triple = machine.triple
            with machine.target_data as layout:
                module.data_layout = str(layout)
            _optimize(module, machine)
            engine = resources.enter_context(llvm.create_mcjit_compiler(module, machine))
            engine.finalize_object()
            self.address: int = engine.get_function_address(entry)
            self._resources = resources.pop_all()
            _open.add(self)

    def close(self) -> None:
        with _lock:
            self._resources.close()
            _open.discard(self)


def _host_machine() -> llvm.TargetMachine:
    with llvm.Target.from_triple(llvm.get_process_triple()) as target:
        features = llvm.get_host_cpu_features().flatten()
        return target.create_target_machine(features=features, opt=1, jit=True)


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    # NVRTC has done the real optimizing. What is left is to put the registers into registers.
    with (
        llvm.create_pipeline_tuning_options(speed_level=1) as options,
        llvm.create_pass_builder(machine, options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.add_always_inliner_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, builder)
