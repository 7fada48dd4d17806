"""Where the parts of a CUDA toolkit are: in NVIDIA's wheels, or in an installed toolkit.

Installing the wheels of CUDA 12 leaves those of CUDA 13 in place, so the version is always asked.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path


def toolkit_roots() -> list[Path]:
    """The folders that may have `bin`, `include` and `lib`, best first."""
    named = [
        os.environ.get("CUDA_PATH"),
        os.environ.get("CUDA_HOME"),
        os.environ.get("CONDA_PREFIX"),
    ]
    wheels = [folder / "cu13" for folder in _wheel_folders()] if _bindings_major() != 12 else []
    return [*wheels, *(Path(root).absolute() for root in named if root), Path("/usr/local/cuda")]


def header_folders(major: int) -> list[Path]:
    """Those that exist for this major version of CUDA, best first."""
    folders = [root / "include" for root in _roots_of(major)]
    return list(dict.fromkeys(folder for folder in folders if os.path.isdir(folder)))


def find_device_runtime(major: int) -> Path | None:
    """The library that kernels call to launch kernels."""
    paths = (root / lib / "libcudadevrt.a" for root in _roots_of(major) for lib in ("lib", "lib64"))
    return next(filter(os.path.isfile, paths), None)


def prefer_wheel(library: str) -> None:
    """Load CUDA 12's library for its own bindings, which would otherwise take CUDA 13's."""
    if _bindings_major() == 12:
        paths = (root / "lib" / f"lib{library}.so.12" for root in _wheels_of(12))
        if path := next(filter(os.path.isfile, paths), None):
            ctypes.CDLL(str(path))


def _bindings_major() -> int | None:
    with suppress(metadata.PackageNotFoundError):
        return int(metadata.version("cuda-bindings").partition(".")[0])
    return None


def _wheel_folders() -> list[Path]:
    folders = (Path(entry, "nvidia").absolute() for entry in sys.path if entry)
    return list(filter(os.path.isdir, folders))


def _wheels_of(major: int) -> list[Path]:
    """Each wheel of CUDA 12 has a folder of its own. Those of later versions share one."""
    if major > 12:
        return [folder / f"cu{major}" for folder in _wheel_folders()]
    found = (root for folder in _wheel_folders() for root in sorted(folder.iterdir()))
    return [root for root in found if not re.fullmatch(r"cu\d+", root.name)]


def _roots_of(major: int) -> list[Path]:
    installed = [
        place
        for root in toolkit_roots()
        for place in (root, *sorted(root.glob("targets/*")))  # conda has only the latter
        if _major_of(place) == major
    ]
    return [*_wheels_of(major), *installed]


def _major_of(root: Path) -> int | None:
    with suppress(OSError), open(root / "include" / "cuda_runtime_api.h", "rb") as header:
        if found := re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read(1 << 16)):
            return int(found[1]) // 1000
    return None
