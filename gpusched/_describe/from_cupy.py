"""What a `cupy.RawKernel` is made of, in the terms of a `Module`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .errors import UnsupportedFeature

# It errs towards finding a variable where there is none, which costs only a look at the module.
_DECLARES_VARIABLE = re.compile(
    rb"__constant__|__managed__|__device__(?:[^;(){}]|__align__\(\w+\)){0,400}?[;=[{]"
    rb"|\.(?:const|global)\s+\.|\.nv\.(?:constant3|global)|^\x50\xed\x55\xba"
)
_IDENTIFIER = re.compile(rb"\b[A-Za-z_]\w*")


def options_of(raw: Any) -> list[str]:
    """The kernel's options, and those that CuPy adds to every kernel's: the same bits need them."""
    if raw.__getstate__().get("translate_cucomplex"):
        raise UnsupportedFeature(
            f"Cannot take over the CuPy kernel {raw.name}: it uses translate_cucomplex. Drop "
            "that: <cuComplex.h> works as it is."
        )
    options = [option for option in raw.options if not option.lstrip("-").startswith("ftz")]
    options.append("-ftz=true")
    if raw.backend == "nvrtc":
        options.append("--device-as-default-execution-space")
    cupy = sys.modules.get("cupy")
    if cupy and cupy.__file__ and "cupy/" in raw.code:
        options.append(f"-I{Path(cupy.__file__).parent / '_core' / 'include'}")
    return options


def variables_of(raw: Any, texts: Iterable[bytes]) -> dict[str, bytes]:
    """What the variables of CuPy's own copy of the module hold now, by symbol.

    `texts` are the code and its headers. Until this process has used CUDA, nothing can have
    changed a variable, and this leaves CUDA alone.
    """
    texts = list(texts)
    if not any(map(_DECLARES_VARIABLE.search, texts)) or not _cuda_is_in_use():
        return {}
    from cuda.bindings import driver

    cupy = sys.modules["cupy"]
    module = raw.kernel.module
    values = {}
    # The driver cannot list a module's variables, but it answers quickly for any name.
    for name in sorted({name for text in texts for name in _IDENTIFIER.findall(text)}):
        missing, address, nbytes = driver.cuModuleGetGlobal(module.ptr, name)
        if not missing:
            memory = cupy.cuda.UnownedMemory(
                int(address), nbytes, module, cupy.cuda.get_device_id()
            )
            array = cupy.ndarray(nbytes, "uint8", cupy.cuda.MemoryPointer(memory, 0))
            values[name.decode()] = array.get().tobytes()
    return values


def _cuda_is_in_use() -> bool:
    if "cupy" not in sys.modules:
        return False
    from cuda.bindings import driver

    try:
        not_initialized, _ = driver.cuCtxGetCurrent()
    except (RuntimeError, OSError):  # there is no driver
        return False
    return not not_initialized
