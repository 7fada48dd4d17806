"""Finding nvcc, in the wheel of the `nvcc` extra or in an installed toolkit."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .._describe.errors import BackendUnavailable
from .locations import toolkit_roots
from .nvcc_options import require_plain_path
from .records import Target


@dataclass(frozen=True, slots=True)
class Nvcc:
    path: Path
    version: tuple[int, int]
    architectures: tuple[int, ...]


def nvcc_candidates() -> list[Path]:
    """The programs that there are, best first. Finding them runs none."""
    paths = [root / "bin" / "nvcc" for root in toolkit_roots()]
    if on_path := shutil.which("nvcc"):
        paths.insert(-1, Path(on_path).absolute())  # before the toolkit that nobody has named
    return list(dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path)))


def find_nvcc(target: Target) -> Nvcc:
    """The first one whose code the target's driver loads. Raises `BackendUnavailable`."""
    problems = []
    for path in nvcc_candidates():
        require_plain_path(str(path), "nvcc", "Install it in a folder with a plainer name.")
        try:
            nvcc = _examine(path)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            problems.append(f"{path} does not run ({error}).")
            continue
        if nvcc.version[0] >= 12 and target.loads(nvcc.version[0]):
            return nvcc
        problems.append(f"{path} is from CUDA {nvcc.version[0]}, which does not suit the driver.")
    raise BackendUnavailable(" ".join([*(problems or ["nvcc was not found."]), _hint(target)]))


def _hint(target: Target) -> str:
    from_toolkit = "nstall a CUDA 12 toolkit and set CUDA_PATH to it. nvcc needs g++ too."
    if not target.loads(13):
        return f"I{from_toolkit}"
    return (
        'In a gpusched checkout, run `pip install ".[nvcc]"`. With the cu12 extra, which that '
        f"does not go with, i{from_toolkit}"
    )


@functools.cache
def _examine(path: Path) -> Nvcc:
    def ask(flag: str) -> str:
        return subprocess.check_output([path, flag], text=True, errors="replace", timeout=30)

    version = re.search(r"release (\d+)\.(\d+)", ask("--version"))
    architectures = tuple(map(int, re.findall(r"\bsm_(\d+)", ask("--list-gpu-code"))))
    if version is None or not architectures:
        raise ValueError("it does not tell its version")
    return Nvcc(path, (int(version[1]), int(version[2])), architectures)
