"""What a build is asked for, and what it gives."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .._describe.errors import CompileError, Diagnostic
from .._describe.image import Image, ResourceUsage
from .._describe.info import Dim3
from .._describe.needs import CodeNeeds
from .._describe.parameters import Parameter
from .mangling import portable, source_name

_MOST_LISTED = 30
_TEGRA = (53, 62, 72, 87, 101, 110)  # their machine code runs on no other architecture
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
        if cubin_architecture in _TEGRA:
            return cubin_architecture == self.architecture
        return self.architecture // 10 * 10 <= cubin_architecture <= self.architecture

    def loads(self, cuda_major: int) -> bool:
        """Whether the driver, if there is one, takes the cubins of that version of CUDA."""
        return not (self.cubin and self.driver_version) or cuda_major <= self.driver_version // 1000


@dataclass(frozen=True, slots=True)
class Entry:
    """One kernel of a build."""

    symbol: str
    parameters: tuple[Parameter, ...]
    required_block: Dim3 | None
    max_cluster_rank: int | None
    usage: ResourceUsage | None
    needs: CodeNeeds = field(default_factory=CodeNeeds)


@dataclass(frozen=True, slots=True)
class Build:
    """An image and what is in it. `entries` has the kernels that were asked for, by that name."""

    image: Image
    entries: Mapping[str, Entry]
    symbols: tuple[str, ...]
    variable_symbols: tuple[str, ...]
    log: str = field(default="", repr=False)
    diagnostics: tuple[Diagnostic, ...] = field(default=(), repr=False)
    ambiguous: frozenset[str] = frozenset()  # symbols that stand for something in several files
    starting_values: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # by symbol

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
        return bool(users_variables(self.variable_symbols))

    def own_symbol(self, symbol: str) -> str | None:
        """What this image calls a kernel of another build of the same module, if it has it."""
        if symbol in self.symbols:
            return symbol
        return next((own for own in self.symbols if portable(own) == portable(symbol)), None)

    def variable(self, name: str) -> str:
        """The symbol of a `__device__` or `__constant__` variable, such as "ns::table"."""
        if found := symbols_named(name, self.variable_symbols):
            if len(found) > 1 or found[0] in self.ambiguous:
                raise in_several_files("variable", name)
            return found[0]
        raise CompileError(not_found("variable", name, users_variables(self.variable_symbols)))


def users_variables(symbols: Iterable[str]) -> list[str]:
    """By their names in the source. String literals and the toolkit's constants are left out."""
    # A function's statics start with _ZZ: they have no name to ask for, but they are state.
    return [
        name
        for name in map(source_name, symbols)
        if not name.startswith(_TOOLKIT_PREFIXES) or name.startswith("_ZZ")
    ]


def symbols_named(name: str, symbols: Iterable[str]) -> list[str]:
    """Those of `symbols` that are `name`, or that C++ calls so."""
    symbols = list(symbols)
    if name in symbols:
        return [name]
    wanted = "".join(name.split()).removeprefix("::")
    return [
        symbol
        for symbol in symbols
        if source_name(symbol).replace(" ", "") == wanted or portable(symbol) == portable(name)
    ]


def in_several_files(what: str, name: str) -> CompileError:
    return CompileError(f"Several files have a static {what} named {name!r}. Rename one.")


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
