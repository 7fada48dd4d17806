"""A kernel's parameter types, as the compiler itself sees them.

NVRTC tells the symbol of any template instance. So we ask for an instance whose template arguments
are the kernel's parameter types and some facts about each, and read them back from the symbol. The
template is never defined, so it leaves nothing in the image.
"""

from __future__ import annotations

import re
from dataclasses import replace

from .._describe.errors import CompileError
from .._describe.parameters import CType, Kind
from .._describe.type_names import wrapped_floats
from . import members
from .mangling import Name, demangle

HEADER_NAME = "__gpusched_reflection.h"

# This comes before the user's source, out of reach of its macros. Its own names are all reserved
# ones, out of reach of -D. It is C++11.
_FACTS = rb"""
namespace __gpusched {
typedef unsigned long long __code;

template <class __T> struct __bare { typedef __T __type; enum { __const_bit = 0 }; };
template <class __T> struct __bare<const __T> : __bare<__T> { enum { __const_bit = 16 }; };
template <class __T> struct __bare<volatile __T> : __bare<__T> {};
template <class __T> struct __bare<const volatile __T> : __bare<const __T> {};
template <class __T> struct __bare<__T* __restrict__> : __bare<__T*> {};

template <class __T> struct __element : __bare<__T> {};
template <class __T, decltype(sizeof(0)) __N> struct __element<__T[__N]> : __element<__T> {};
template <class __T> struct __element<__T[]> : __element<__T> {};

template <class __T> struct __target { typedef void __type; };
template <class __T> struct __target<__T*> { typedef __T __type; };
struct __function;
template <class __R, class... __A> struct __target<__R (*)(__A...)> { typedef __function __type; };
#ifdef __cpp_noexcept_function_type
template <class __R, class... __A> struct __target<__R (*)(__A...) noexcept> {
    typedef __function __type;
};
#endif
template <class __T> using __pointee = typename __target<typename __element<__T>::__type>::__type;

// An enumerator, because a static member would end up in the image as a variable.
template <__code __N> struct __number { enum : __code { __value = __N }; };
__device__ int __promoted(int);
__device__ unsigned __promoted(unsigned);
template <class __T, bool = __is_enum(__T)> struct __family : __number<0> {};
// Compilers differ on the sign that underlies a plain enum, but agree on what it is promoted to.
template <class __T, class = __number<sizeof(__T)> > struct __integer {
    typedef __underlying_type(__T) __type;
};
template <class __T> struct __integer<__T, __number<sizeof(__promoted(__T()))> > {
    typedef decltype(__promoted(__T())) __type;
};
template <class __T> struct __family<__T, true> : __family<typename __integer<__T>::__type> {};
template <class __T> struct __family<__T*, false> : __number<1> {};
template <class __T> struct __family<__T&, false> : __number<2> {};
template <class __T> struct __family<__T&&, false> : __number<2> {};
template <> struct __family<bool> : __number<3> {};
template <> struct __family<char> : __number<4> {};
template <> struct __family<float> : __number<5> {};
template <> struct __family<double> : __number<5> {};
template <> struct __family<signed char> : __number<6> {};
template <> struct __family<short> : __number<6> {};
template <> struct __family<int> : __number<6> {};
template <> struct __family<long> : __number<6> {};
template <> struct __family<long long> : __number<6> {};
template <> struct __family<wchar_t> : __number<6> {};
template <> struct __family<unsigned char> : __number<7> {};
template <> struct __family<unsigned short> : __number<7> {};
template <> struct __family<unsigned int> : __number<7> {};
template <> struct __family<unsigned long> : __number<7> {};
template <> struct __family<unsigned long long> : __number<7> {};
template <> struct __family<char16_t> : __number<7> {};
template <> struct __family<char32_t> : __number<7> {};

template <class __T, class = void> struct __shape : __number<0> {};
template <> struct __shape<void> : __number<0> {};
template <> struct __shape<__function> : __number<8> {};
template <class __T> struct __shape<__T, decltype(void(sizeof(__T)))>
    : __number<(__code(sizeof(__T)) << 24 | __code(alignof(__T)) << 8 | __family<__T>::__value)> {};
template <class __T> struct __facts
    : __number<(__shape<typename __element<__T>::__type>::__value |
                __code(__element<__T>::__const_bit))> {};
"""
_PROBE = rb"""
template <class __T> struct __data : __element<__T> {};
template <class __T> struct __data<__T*> : __element<__T> {};
template <__code...> struct __codes;
template <class...> struct __signature;
template <class... __T> __device__ __signature<
    __codes<__facts<__T>::__value...,
            __facts<__pointee<__T> >::__value...,
            __facts<__pointee<__pointee<__T> > >::__value...>,
    __runs<typename __layout<typename __data<__T>::__type>::__type...>,
    __T...>* __describe(void (*)(__T...));
}
template <class> __global__ void __gpusched_probe();
"""
HEADER = _FACTS + members.HEADER + _PROBE

_DEPTH = 3  # a parameter, its pointee, and that one's pointee
_REFERENCE, _FUNCTION = 2, 8
_FAMILIES = {1: Kind.POINTER, 3: Kind.BOOL, 4: Kind.CHAR, 5: Kind.FLOAT, 6: Kind.INT, 7: Kind.UINT}
_CONST_BIT = 16

_CODES = re.compile(r"7__codesIJ((?:Ly\d+E)*)E")
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_\d+a)?")
_COMPLEX = ("cuda::std::complex", "thrust::complex", "std::complex", "c10::complex")
_NAMED = {
    "__half": (Kind.FLOAT, 1),
    "__half2": (Kind.FLOAT, 2),
    "__nv_bfloat16": (Kind.BFLOAT, 1),
    "__nv_bfloat162": (Kind.BFLOAT, 2),
    "__int128": (Kind.INT, 1),
    "unsigned __int128": (Kind.UINT, 1),
    "char8_t": (Kind.UINT, 1),
    "dim3": (Kind.UINT, 3),
    "std::byte": (Kind.CHAR, 1),
    "cuda::std::byte": (Kind.CHAR, 1),
}


def probe(kernel: str) -> str:
    """The name expression whose symbol describes the parameters of `kernel`."""
    return f"&::__gpusched_probe<decltype(::__gpusched::__describe({kernel}))>"


def parameter_types(kernel: str, probe_symbol: str) -> list[CType] | None:
    """Read the types from the symbol of `probe(kernel)`. `None` if it does not hold them."""
    found = _CODES.search(probe_symbol)
    if found is None:
        return None
    codes = [int(code) for code in re.findall(r"\d+", found[1])]
    count = len(codes) // _DEPTH

    # The numbers suffice where a type, such as a lambda's, has no name that we can read.
    names: list[Name | None] = [None] * count
    layouts: list[Name | None] = [None] * count
    instance = demangle(probe_symbol)
    if instance and (signature := instance.arguments[0].pointee):
        layouts, names = list(signature.arguments[1].arguments), list(signature.arguments[2:])

    for position, name in enumerate(names):
        if codes[position] & 0xF == _REFERENCE:
            raise CompileError(
                f"{kernel}: parameter {position + 1} is a reference"
                f"{f' (`{name.text}`)' if name else ''}, which cannot be passed from the host. "
                "Take it by value or as a pointer."
            )
    return [_ctype(codes[at::count], names[at], layouts[at]) for at in range(count)]


def _ctype(codes: list[int], name: Name | None, layout: Name | None = None) -> CType:
    """Build a type from its own code, which is followed by those of its pointees.

    `layout` lists the members of the type or, for a pointer, of what it points to.
    """
    code = codes[0] if codes else 0
    size, alignment = code >> 24, code >> 8 & 0xFFFF or 1
    kind = _FAMILIES.get(code & 0xF, Kind.STRUCT) if size else Kind.VOID
    if code == _FUNCTION:
        kind = Kind.FUNCTION
    pointee = _ctype(codes[1:], name and name.pointee, layout) if kind is Kind.POINTER else None
    const = bool(code & _CONST_BIT)

    if name is not None:
        text = name.text
    elif kind in (Kind.INT, Kind.UINT, Kind.FLOAT):
        text = f"{kind}{8 * size}"
    elif kind is Kind.STRUCT:
        text = f"{size}-byte struct"
    else:
        text = f"{pointee}*" if pointee else str(kind)
    ctype = CType(text, kind, size, alignment, pointee=pointee, const=const)
    if name is not None and size:
        ctype = _recognized(ctype, name)
    if ctype.kind is Kind.STRUCT and layout is not None and not ctype.members:
        runs = [_run(*run.arguments) for run in layout.arguments]
        ctype = replace(ctype, members=members.laid_out(runs, ctype))
    return ctype


def _run(length: Name, code: Name, name: Name, layout: Name) -> tuple[CType, int]:
    return _ctype([int(code.text)], None if name.text == "void" else name, layout), int(length.text)


def _recognized(ctype: CType, name: Name) -> CType:
    """Give the kind of a number to the toolkit's types that only C++ takes for structs."""
    if name.bare in _NAMED:
        kind, lanes = _NAMED[name.bare]
        return replace(ctype, kind=kind, lanes=lanes)
    if vector := _VECTOR.fullmatch(name.bare):
        unsigned, element, count = vector.groups()
        kind = Kind.FLOAT if element in ("float", "double") else Kind.UINT if unsigned else Kind.INT
        return replace(ctype, kind=kind, lanes=int(count))
    if name.bare in _COMPLEX and [part.text for part in name.arguments] in (["float"], ["double"]):
        return replace(ctype, kind=Kind.COMPLEX)
    return replace(ctype, members=wrapped_floats(name.bare, ctype.size))
