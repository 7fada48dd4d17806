"""Which of its pointers a Triton kernel may write through, read from its intermediate code.

Triton kernels seldom say `const`. Without this, launches that share an input would run one after
another, a host input would be copied back, and a read-only array would be refused.

The answer errs on the side of writing: a pointer is only read if everything computed from it is
used by operations listed here.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

_LOADS = {"tt.load", "tt.descriptor_load", "tt.descriptor_gather"}
_DERIVING = {
    *("tt.addptr", "tt.advance", "tt.bitcast", "tt.broadcast", "tt.expand_dims", "tt.reshape"),
    *("tt.splat", "tt.trans", "tt.make_tensor_ptr", "tt.make_tensor_descriptor", "arith.select"),
}
_LOOP_BOUNDS = 3  # the operands of `scf.for` that come before its carried values


def written_parameters(path: str, backend: Any) -> set[int]:
    """The positions of the parameters that are not proved read-only by the TTIR in this file."""
    from triton._C.libtriton import ir

    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = ir.parse_mlir_module(path, context)
    flow = _Flow()
    module.walk(flow.visit)

    entry = module.get_function(module.get_entry_func_name())
    escaped = flow.escaped()
    return {n for n in range(entry.get_num_args()) if entry.args(n).id() in escaped}


class _Flow:
    """Values are known by their ids. An operation is visited after those inside it."""

    def __init__(self) -> None:
        self._sources: defaultdict[int, list[int]] = defaultdict(list)
        self._other_uses: list[int] = []
        self._yields: dict[int, tuple[Any, list[int]]] = {}  # by region: its block, and the values

    def visit(self, op: Any) -> None:
        name = op.get_name()
        operands = [op.get_operand(n).id() for n in range(op.get_num_operands())]
        results = [op.get_result(n).id() for n in range(op.get_num_results())]
        regions = [op.get_region(n).id() for n in range(op.get_num_regions())]
        ends = [self._yields.pop(region) for region in regions if region in self._yields]

        if name == "scf.yield":
            block = op.get_block()
            self._yields[block.get_parent().id()] = block, operands
        elif name in _LOADS:
            self._other_uses += operands[1:]
        elif name in _DERIVING:
            self._sources[results[0]] += operands
        elif name == "scf.if":
            for _, values in ends:
                for result, value in zip(results, values, strict=True):
                    self._sources[result].append(value)
        elif name == "scf.for":
            ((body, values),) = ends
            for n, result in enumerate(results):
                carried = [operands[_LOOP_BOUNDS + n], values[n]]
                self._sources[result] += carried
                self._sources[body.get_argument(1 + n).id()] += carried
        else:
            self._other_uses += operands + [value for _, values in ends for value in values]

    def escaped(self) -> set[int]:
        """The values that an unlisted operation uses, and all that those were computed from."""
        found, pending = set(), list(self._other_uses)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self._sources.get(value, ())
        return found
