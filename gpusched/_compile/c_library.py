"""The headers and names of the C library that device code uses, for NVRTC, which has none.

NVRTC has the functions built in, and libcu++ has most of the macros and types. They are offered
only to a source that has failed for want of them, so one that brings its own is left alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_CONSTANTS = {
    "INFINITY": "(__builtin_bit_cast(float, 0x7f800000))",
    "NAN": "(__builtin_bit_cast(float, 0x7fc00000))",
    "HUGE_VALF": "(__builtin_bit_cast(float, 0x7f800000))",
    "HUGE_VAL": "(__builtin_bit_cast(double, 0x7ff0000000000000))",
    "MAXFLOAT": "3.40282347e+38F",
    "M_E": "2.7182818284590452354",
    "M_LOG2E": "1.4426950408889634074",
    "M_LOG10E": "0.43429448190325182765",
    "M_LN2": "0.69314718055994530942",
    "M_LN10": "2.30258509299404568402",
    "M_PI": "3.14159265358979323846",
    "M_PI_2": "1.57079632679489661923",
    "M_PI_4": "0.78539816339744830962",
    "M_1_PI": "0.31830988618379067154",
    "M_2_PI": "0.63661977236758134308",
    "M_2_SQRTPI": "1.12837916709551257390",
    "M_SQRT2": "1.41421356237309504880",
    "M_SQRT1_2": "0.70710678118654752440",
}
_FLOAT_LIMITS = {
    "FLT_RADIX": "2",
    **{
        f"{prefix}_{name}": value
        for prefix, info, suffix in (("FLT", np.finfo("f"), "f"), ("DBL", np.finfo("d"), ""))
        for name, value in {
            "MIN": f"{float(info.smallest_normal)!r}{suffix}",
            "MAX": f"{float(info.max)!r}{suffix}",
            "EPSILON": f"{float(info.eps)!r}{suffix}",
            "DIG": str(info.precision),
            "MANT_DIG": str(info.nmant + 1),
            "MIN_EXP": f"({info.minexp + 1})",
            "MAX_EXP": str(info.maxexp),
        }.items()
    },
}
_STATUSES = {"EXIT_SUCCESS": "0", "EXIT_FAILURE": "1", "RAND_MAX": "2147483647"}

# The same types as libcu++ gives these names, so that a source may have both.
_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_INTEGERS = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _WIDTHS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _WIDTHS.items()},
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
}
_SYSTEM_TYPES = {
    "uint": "unsigned int",
    "ushort": "unsigned short",
    "ulong": "unsigned long",
    "ssize_t": "long",
    "u_char": "unsigned char",
    **{f"u_int{bits}_t": f"unsigned {name}" for bits, name in _WIDTHS.items()},
}
_FORMATS = {
    f"PRI{letter}{bits}": f'"{"ll" if bits == 64 else ""}{letter}"'
    for letter in "diouxX"
    for bits in _WIDTHS
}
_MATH_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2
    logb lrint lround modf nan nearbyint nextafter pow remainder remquo rint round scalbln scalbn
    sin sinh sqrt tan tanh tgamma trunc
""".split()  # noqa: SIM905 (a list would take a line for each)
_IN_STD = {
    "math": [
        *(name + suffix for name in _MATH_FUNCTIONS for suffix in ("", "f")),
        *("abs", "isfinite", "isinf", "isnan", "signbit"),
    ],
    "stdio": ["size_t", "printf"],
    "stdlib": ["size_t", "malloc", "free", "abs", "labs", "llabs"],
    "string": ["size_t", "memcpy", "memset"],
    "stddef": ["size_t", "ptrdiff_t"],
    "time": ["clock_t", "clock"],
    "stdint": list(_INTEGERS),
    "inttypes": list(_INTEGERS),
}


def _macros(values: dict[str, str]) -> str:
    return "".join(
        f"#ifndef {name}\n#define {name} {text}\n#endif\n" for name, text in values.items()
    )


def _typedefs(types: dict[str, str]) -> str:
    return "".join(f"typedef {text} {name};\n" for name, text in types.items())


def _from_libcudacxx(header: str) -> str:
    return f"#if __cplusplus >= 201703L\n#include <cuda/std/{header}>\n#endif\n"  # it needs C++17


_C_HEADERS = {
    "assert": "",
    "float": _from_libcudacxx("cfloat") + _macros(_FLOAT_LIMITS),  # empty in CUDA 13.0 and before
    "inttypes": "#include <stdint.h>\n" + _macros(_FORMATS),
    "limits": _from_libcudacxx("climits"),
    "math": _macros(_CONSTANTS),
    "stdarg": "",
    "stdbool": "",
    "stddef": _from_libcudacxx("cstddef"),
    "stdint": _from_libcudacxx("cstdint") + _typedefs(_INTEGERS),
    "stdio": _macros({"EOF": "(-1)"}),
    "stdlib": _macros(_STATUSES),
    "string": "",
    "time": "",
}

HEADERS = {
    **{f"{name}.h": text for name, text in _C_HEADERS.items()},
    **{
        f"c{name}": f"#include <{name}.h>\nnamespace std {{\n"
        + "".join(f"using ::{member};\n" for member in _IN_STD.get(name, ()))
        + "}\n"
        for name in _C_HEADERS
    },
    "malloc.h": "",
    "memory.h": "",
    "sys/types.h": "",  # its types are among those of `definition_of`
}

_LIMIT = re.compile(r"CHAR_BIT|(?:[SU]?CHAR|U?SHRT|U?INT|U?LONG|U?LLONG)_M(?:IN|AX)")


def definition_of(name: str) -> str | None:
    """Code for a name that the host's headers bring to every file that nvcc compiles."""
    if name.startswith("std::"):
        member = name.removeprefix("std::")
        if not any(member in members for members in _IN_STD.values()):
            return None
        return f"{definition_of(member) or ''}namespace std {{ using ::{member}; }}\n"
    if value := _CONSTANTS.get(name):
        return _macros({name: value})
    if ctype := _INTEGERS.get(name) or _SYSTEM_TYPES.get(name):
        return _typedefs({name: ctype})
    if _LIMIT.fullmatch(name):
        return _C_HEADERS["limits"]
    if name in _FLOAT_LIMITS:
        return _C_HEADERS["float"]
    return _C_HEADERS["stddef"] if name == "offsetof" else None


def driver_header(folders: Iterable[Path]) -> bytes | None:
    """The toolkit's cuda.h, for its types. NVRTC refuses even to declare a host function."""
    for folder in folders:
        if (path := folder / "cuda.h").is_file():
            return re.sub(rb"\bCUresult\s+CUDAAPI\b", rb"__device__ \g<0>", path.read_bytes())
    return None
