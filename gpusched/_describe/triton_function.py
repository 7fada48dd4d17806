"""What `Kernel.from_triton` was given, checked. Nothing here imports Triton or compiles."""

from __future__ import annotations

import difflib
import importlib
import inspect
import itertools
import pickle
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from . import triton_types
from .errors import UnsupportedFeature, ValidationCode, ValidationError
from .extents import names_in
from .signature import parse_signature

NO_DEFAULT = inspect.Parameter.empty

Heuristic = Callable[[dict[str, Any]], object]


@dataclass(frozen=True, slots=True)
class LaunchParameter:
    """A parameter that each launch supplies, and what its value may be compiled into the code as.

    `type` is Triton's name for the type that an annotation or the signature has fixed.
    """

    name: str
    default: object
    is_constexpr: bool
    is_const: bool
    type: str | None
    extent: str | None
    folds_none: bool
    folds_one: bool
    uses_divisibility: bool


class TritonFunction:
    """A `@triton.jit` function, with the constants and options that all its launches share."""

    def __init__(self, given: Any, keywords: Mapping[str, Any], signature: str | None) -> None:
        self.jit, self.heuristics = _unwrap(given)
        self.name: str = self.jit.__name__
        self._given = given
        self._signature = signature
        self.keywords = dict(keywords)
        for keyword in (*keywords, *self.heuristics):
            self._check_keyword(keyword)

        settled = {*keywords, *self.heuristics}
        parameters = [_parameter(p) for p in self.jit.params if p.name not in settled]
        self.parameters = tuple(self._with_signature(parameters))
        self.names = tuple(parameter.name for parameter in parameters)
        self.identity = repr((identify(given), identify_all(keywords), signature))
        self.specializer: Any = None  # made at its first launch, and shared by all schedulers

    def needs_arguments(self) -> bool:
        return any(parameter.default is NO_DEFAULT for parameter in self.parameters)

    def _check_keyword(self, keyword: str) -> None:
        constexprs = [p.name for p in self.jit.params if p.is_constexpr]
        options = importlib.import_module("triton.backends.nvidia.compiler").CUDAOptions
        known = [*constexprs, *options.__dataclass_fields__]
        if keyword in self.jit.arg_names and keyword not in constexprs:
            problem = "is not a tl.constexpr. Pass it at each launch, or annotate it as one."
        elif keyword in self.heuristics and keyword in self.keywords:
            problem = "is computed by @triton.heuristics. Leave it out."
        elif keyword not in known:
            close = difflib.get_close_matches(keyword, known, n=1)
            problem = "is neither a tl.constexpr parameter nor an option such as num_warps."
            problem += f" Did you mean {close[0]!r}?" if close else ""
        else:
            return
        raise ValidationError(f"{self.name}: {keyword!r} {problem}", code=ValidationCode.OPTION)

    def _with_signature(self, parameters: list[LaunchParameter]) -> list[LaunchParameter]:
        if self._signature is None:
            return parameters
        declared = {p.name: p for p in parse_signature(self._signature)}
        expected = [p.name for p in parameters if not p.is_constexpr]
        if list(declared) != expected:
            raise ValidationError(
                f"{self.name}: the signature must name the parameters that are not a tl.constexpr, "
                f"in order: {', '.join(expected)}.",
                code=ValidationCode.SIGNATURE,
            )

        # The guard checks extents against the arguments that it packs, so those stay arguments.
        lengths = {name for p in declared.values() for name in names_in(p.extent or "")}

        def declare(parameter: LaunchParameter) -> LaunchParameter:
            ctype, extent = declared[parameter.name].type, declared[parameter.name].extent
            stated = triton_types.from_c(ctype)
            if stated is None or not triton_types.agree(parameter.type or stated, stated):
                cause = "Triton has no such type" if stated is None else "its annotation differs"
                raise ValidationError(
                    f"{self.name}: the signature gives {parameter.name} as `{ctype}`, but {cause}. "
                    "Correct the signature.",
                    code=ValidationCode.SIGNATURE,
                )
            is_foldable = triton_types.is_integer(stated) and parameter.name not in lengths
            return replace(
                parameter,
                type=stated,
                extent=extent,
                folds_none=parameter.folds_none and ctype.pointee is not None and extent is None,
                folds_one=parameter.folds_one and is_foldable,
            )

        return [p if p.is_constexpr else declare(p) for p in parameters]

    def __deepcopy__(self, memo: object) -> TritonFunction:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, as pickle treats any function. Triton's own objects cannot be pickled."""
        place = self.jit.__module__, self.jit.__qualname__
        try:
            is_found = _find(*place) is self._given
        except AttributeError:
            is_found = False
        if not is_found:
            raise pickle.PicklingError(
                f"The Triton function {self.name} cannot be pickled, since it is not found as "
                f"{'.'.join(place)}. Define it at the top level of a module, and keep its name."
            )
        return _unpickle, (*place, self.keywords, self._signature)


def _find(module: str, qualified_name: str) -> Any:
    found: Any = importlib.import_module(module)
    for name in qualified_name.split("."):
        found = getattr(found, name)
    # `add = Kernel.from_triton(add)` leaves a kernel under the function's name.
    function = getattr(found, "_triton", None)
    return found if function is None else function._given


def _unpickle(module: str, name: str, keywords: dict[str, Any], signature: str | None) -> Any:
    return TritonFunction(_find(module, name), keywords, signature)


def _is_tritons(obj: object, class_name: str) -> bool:
    cls = getattr(sys.modules.get("triton.runtime"), class_name, None)
    return cls is not None and isinstance(obj, cls)


def _unwrap(function: Any) -> tuple[Any, dict[str, Heuristic]]:
    """The `@triton.jit` function, and the heuristics around it from the outermost in."""
    heuristics: dict[str, Heuristic] = {}
    while _is_tritons(function, "Heuristics"):
        heuristics |= function.values
        function = function.fn
    if _is_tritons(function, "Autotuner"):
        raise UnsupportedFeature(
            f"{function.base_fn.__name__} is autotuned, and tuning launches it many times and "
            "waits for the device. Launch it as usual inside `sched.call`, or fix a configuration: "
            "Kernel.from_triton(tuned.fn, **config.all_kwargs())."
        )
    if not _is_tritons(function, "JITFunction"):
        is_interpreted = type(function).__name__ == "InterpretedFunction"
        advice = "Unset TRITON_INTERPRET." if is_interpreted else "Decorate it with @triton.jit."
        raise ValidationError(
            f"from_triton takes a @triton.jit function, not {type(function).__name__}. {advice}",
            code=ValidationCode.SOURCE,
        )
    return function, heuristics


def _parameter(theirs: Any) -> LaunchParameter:
    annotated = theirs.annotation_type or None
    return LaunchParameter(
        name=theirs.name,
        default=theirs.default,
        is_constexpr=theirs.is_constexpr,
        is_const=theirs.is_const,
        type=annotated,
        extent=None,
        folds_none=annotated is None,
        folds_one=annotated is None and not theirs.do_not_specialize,
        uses_divisibility=not (theirs.do_not_specialize or theirs.do_not_specialize_on_alignment),
    )


_serials: dict[int, int] = {}
_next_serial = itertools.count()


def identify(value: Any) -> str:
    """Text that two constants share only if they compile alike.

    Functions with one source differ in what they refer to, and an id may be used again, so each
    gets a number. Triton's own hash would fix their globals before their module had finished.
    """
    if isinstance(value, tuple):
        return f"{type(value).__qualname__}({', '.join(map(identify, value))})"
    if _is_tritons(value, "KernelInterface") or inspect.isfunction(getattr(value, "fn", value)):
        if id(value) not in _serials:
            _serials[id(value)] = next(_next_serial)
            weakref.finalize(value, _serials.pop, id(value), None)
        return f"function {_serials[id(value)]}"
    if type(value).__name__ == "constexpr":
        return identify(value.value)
    return f"{type(value).__qualname__} {value!r}"


def identify_all(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    return sorted((name, identify(value)) for name, value in values.items())
