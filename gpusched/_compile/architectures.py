"""Which architecture to compile for."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._describe.errors import CompileError, UnsupportedFeature
from .records import Target

_OPTION = re.compile(r"\s*(?:-arch|--gpu-architecture)(?:[=\s]+(.*))?")
_SEVERAL = re.compile(r"\s*(?:-gencode|--generate-code|-code|--gpu-code)(?:[=\s].*)?")
_OLDEST_IN_CUDA_12 = 50
_LEAVE_OUT = "Leave it out, and the device's own architecture is used."


def split_architecture(options: Sequence[str]) -> tuple[str | None, tuple[str, ...]]:
    """The user's own -arch, if any, and their other options."""
    asked, others = None, []
    remaining = iter(options)
    for option in remaining:
        if found := _OPTION.fullmatch(option):
            asked = (found[1] or next(remaining, "")).strip()
        elif _SEVERAL.fullmatch(option):
            raise CompileError(f"The option {option} is for building a fatbin. {_LEAVE_OUT}")
        else:
            others.append(option)
    return asked, tuple(others)


def choose_architecture(
    compiler: str, supported: Sequence[int], target: Target, asked: str | None
) -> str:
    """Such as "sm_90a". If its machine code does not run on the target, then its PTX does."""
    if asked is None:
        earlier = [number for number in supported if number <= target.architecture]
        if not earlier:
            way_out = "Use a later GPU."
            if target.architecture >= _OLDEST_IN_CUDA_12:
                way_out = 'Use CUDA 12: `pip install ".[cu12]"`, and for nvcc a CUDA 12 toolkit.'
            raise UnsupportedFeature(
                f"The device is sm_{target.architecture}, and {compiler} compiles only for "
                f"sm_{min(supported)} and later. {way_out}"
            )
        return f"sm_{max(list(filter(target.runs, earlier)) or earlier)}"

    found = re.fullmatch(r"(?:sm|compute)_(\d{2,3})([af]?)", asked)
    if not found or not suits(int(found[1]), found[2], target):
        raise CompileError(
            f"The option -arch={asked} does not suit the device, which is "
            f"sm_{target.architecture}. {_LEAVE_OUT}"
        )
    if int(found[1]) not in supported:
        raise CompileError(f"{compiler} does not know -arch={asked}. {_LEAVE_OUT}")
    return f"sm_{found[1]}{found[2]}"


def suits(number: int, suffix: str, target: Target) -> bool:
    """Whether PTX for an architecture, with its suffix "a" or "f" if any, runs on the target."""
    if suffix == "a":
        return number == target.architecture
    return target.runs(number) if suffix else number <= target.architecture
