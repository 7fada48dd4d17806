"""The types of a struct's members, which C++ has no direct way to list.

An aggregate is initialized from values that convert to anything, and each conversion leaves a note
of the type that it was asked for. That gives types and no offsets. So the members are laid out by
C's rules, and believed only if that gives the struct's own size.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._describe.parameters import CType, Member

MOST_MEMBERS = 64  # counting each element of an array. Those beyond go unchecked.

# Part of reflection's header. `__layout<T>::__type` is `__runs<__run<length, facts, type, layout>,
# ...>`, where a run's type is given only if it may be a number that C++ takes for a struct.
HEADER = rb"""
template <class...> struct __runs;
template <__code, __code, class, class> struct __run;
template <class __T, int __Depth = 4, class = void> struct __layout { typedef __runs<> __type; };

#if __cplusplus >= 201703L
template <bool> struct __when {};
template <> struct __when<true> { typedef void __type; };
template <int...> struct __indices {};
template <int __N, int... __I> struct __count_to : __count_to<__N - 1, __N - 1, __I...> {};
template <int... __I> struct __count_to<0, __I...> { typedef __indices<__I...> __type; };

template <int> struct __anything { template <class __U> __device__ operator __U() const; };
template <class __T, class __I, class = void> struct __takes : __number<0> {};
template <class __T, int... __I>
struct __takes<__T, __indices<__I...>, decltype(void(__T{__anything<__I>{}...}))> : __number<1> {};
template <class __T, int __Low, int __High, int __N = (__Low + __High + 1) / 2> struct __count
    : __count<__T, __takes<__T, typename __count_to<__N>::__type>::__value ? __N : __Low,
              __takes<__T, typename __count_to<__N>::__type>::__value ? __High : __N - 1> {};
template <class __T, int __N> struct __count<__T, __N, __N, __N> : __count_to<__N> {};

#pragma nv_diagnostic push
#pragma nv_diag_suppress 1301  // that the friend is no template, which is the point of it
template <class, int> struct __note { friend __device__ auto __noted(__note); };
#pragma nv_diagnostic pop
template <class __T, int __I, class __U, bool __Known> struct __write {};
template <class __T, int __I, class __U> struct __write<__T, __I, __U, false> {
    friend __device__ auto __noted(__note<__T, __I>) { return (__U*)0; }
};
template <class __T, int __I> struct __spy {
    template <class, int __J, class = decltype(__noted(__note<__T, __J>{}))>
    static __device__ char __known(int);
    template <class, int> static __device__ long __known(...);
    template <class __U, int = sizeof(__write<__T, __I, __U, sizeof(__known<__U, __I>(0)) == 1>)>
    __device__ operator __U() const;
};

template <class __T> __device__ __T __named(decltype(void(__T(0.0f)))*, int);
template <class __T> __device__ __T __named(decltype(void(((__T*)0)->x))*, long);
template <class __T> __device__ __T __named(decltype(void(((__T*)0)->__x))*, ...);
template <class __T, class = void> struct __number_like { typedef void __type; };
template <class __T> struct __number_like<
    __T, typename __when<(__is_class(__T) && !__is_aggregate(__T) &&
                          sizeof(__named<__T>(0, 0)) <= 16)>::__type> {
    typedef __T __type;
};

template <int __Depth, class __Done, __code __Length, class... __M> struct __group {
    typedef __Done __type;
};
template <int __Depth, class... __R, __code __Length, class __U, class... __M>
struct __group<__Depth, __runs<__R...>, __Length, __U*, __M...> {
    template <class... __N> struct __next : __group<
        __Depth,
        __runs<__R..., __run<__Length, __is_empty(__U) ? 0 : __facts<__U>::__value,
                             typename __number_like<__U>::__type,
                             typename __layout<__U, __Depth - 1>::__type> >,
        1, __N...> {};
    template <class... __N> struct __next<__U*, __N...>
        : __group<__Depth, __runs<__R...>, __Length + 1, __U*, __N...> {};
    typedef typename __next<__M...>::__type __type;
};

template <class __T, int __Depth, class __I, __code = 0> struct __listed;
template <class __T, int __Depth, int... __I, __code __Size>
struct __listed<__T, __Depth, __indices<__I...>, __Size>
    : __group<__Depth, __runs<>, 1, decltype(__noted(__note<__T, __I>{}))...> {};
template <class __T, int __Depth, class __I, class = void> struct __spied {
    typedef __runs<> __type;
};
template <class __T, int __Depth, int... __I>
struct __spied<__T, __Depth, __indices<__I...>, decltype(void(__T{__spy<__T, __I>{}...}))>
    : __listed<__T, __Depth, __indices<__I...> > {};

template <class __T, bool = (__shape<__T>::__value != 0)> struct __is_plain : __number<0> {};
template <class __T> struct __is_plain<__T, true>
    : __number<(__is_class(__T) && __is_aggregate(__T))> {};
template <class __T, int __Depth>
struct __layout<__T, __Depth, typename __when<(__Depth && __is_plain<__T>::__value)>::__type>
    : __spied<__T, __Depth, typename __count<__T, 0, %d>::__type> {};
#endif
""" % (MOST_MEMBERS + 1)


def laid_out(runs: Sequence[tuple[CType, int]], struct: CType) -> tuple[Member, ...]:
    """Place each type, so many times over. Nothing, if the struct is not laid out that way."""
    members, end = [], 0
    for ctype, length in runs:
        if not ctype.size or ctype.alignment > struct.alignment:  # an empty base; a packed struct
            return ()
        members.append(Member(end + -end % ctype.alignment, ctype, length))
        end = members[-1].offset + length * ctype.size

    if sum(length for _, length in runs) > MOST_MEMBERS:
        return tuple(members) if end <= struct.size else ()
    return tuple(members) if end + -end % struct.alignment == struct.size else ()
