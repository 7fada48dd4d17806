"""What a build is asked for, and what it gives."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .._describe.errors import CompileError, Diagnostic
from .._describe.image import Image, ResourceUsage
from .._describe.info import Dim3
from .._describe.parameters import Parameter
from .mangling import source_name

_MOST_LISTED = 30
_TOOLKIT_PREFIXES = ("$", "__", "_Z", "cuda::", "cub::", "thrust::", "cooperative_groups::")


@dataclass(frozen=True, slots=True)
class Target:
    """The device to build for. `cubin` is false for a backend that runs only PTX."""

    compute_capability: tuple[int, int]
    driver_version: int | None
    cubin: bool

    @property
    def architecture(self) -> int:
        """90 for sm_90."""
        major, minor = self.compute_capability
        return major * 10 + minor

    @property
    def parameter_base(self) -> int:
        """Where parameters start in the constant bank. It places those aligned beyond 16 bytes."""
        if not self.cubin:
            return 0
        major, _ = self.compute_capability
        return {5: 0x140, 6: 0x140, 7: 0x160, 8: 0x160, 9: 0x210}.get(major, 0x380)

    def runs(self, cubin_architecture: int) -> bool:
        """Whether machine code for that architecture runs here."""
        major, minor = self.compute_capability
        return major * 10 <= cubin_architecture <= major * 10 + minor


@dataclass(frozen=True, slots=True)
class Entry:
    """One kernel of a build."""

    symbol: str
    parameters: tuple[Parameter, ...]
    required_block: Dim3 | None
    max_cluster_rank: int | None
    usage: ResourceUsage | None


@dataclass(frozen=True, slots=True)
class Build:
    """An image and what is in it. `entries` has the kernels that were asked for, by that name."""

    image: Image
    entries: Mapping[str, Entry]
    symbols: tuple[str, ...]
    variable_symbols: tuple[str, ...]
    log: str = field(default="", repr=False)
    diagnostics: tuple[Diagnostic, ...] = field(default=(), repr=False)

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The kernels that are not templates, by names that can be asked for."""
        counts = Counter(map(source_name, self.symbols))
        # Overloads have no name of their own, and what stays mangled is an unusual template.
        unique = (name for name, count in counts.items() if count == 1)
        return tuple(sorted(name for name in unique if "<" not in name and name[:2] != "_Z"))

    @property
    def has_variables(self) -> bool:
        """Whether two loads of the image would differ in state that a program can see."""
        return bool(self._users_variables())

    def variable(self, name: str) -> str:
        """The symbol of a `__device__` or `__constant__` variable, such as "ns::table"."""
        if found := symbols_named(name, self.variable_symbols):
            return found[0]
        raise CompileError(not_found("variable", name, self._users_variables()))

    def _users_variables(self) -> list[str]:
        # String literals and the toolkit's constants are variables too. A function's statics
        # start with _ZZ: they have no name to ask for, but they are state.
        return [
            name
            for name in map(source_name, self.variable_symbols)
            if not name.startswith(_TOOLKIT_PREFIXES) or name.startswith("_ZZ")
        ]


def symbols_named(name: str, symbols: Iterable[str]) -> list[str]:
    """Those of `symbols` that are `name`, or that C++ calls so."""
    symbols = list(symbols)
    if name in symbols:
        return [name]
    wanted = "".join(name.split()).removeprefix("::")
    return [symbol for symbol in symbols if source_name(symbol).replace(" ", "") == wanted]


def not_found(what: str, name: str, existing: Iterable[str]) -> str:
    """Say that there is no such kernel or variable, and what there is."""
    names = sorted(set(existing))
    message = f"There is no {what} named {name!r}."
    if not names:
        return f"{message} The module has no {what}s."
    qualified = [other for other in names if other.endswith(f"::{name}")]
    if close := qualified or difflib.get_close_matches(name, names, n=1):
        message += f" Did you mean {close[0]!r}?"
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        listed += f" and {len(names) - _MOST_LISTED} more"
    return f"{message} The module has: {listed}."
