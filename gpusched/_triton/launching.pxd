cimport cython

from .facts cimport quick_fact

@cython.final
cdef class Specializer:
    cdef readonly dict known
    cdef object _function
    cdef tuple _is_constexpr, _last
    cdef bint _has_heuristics

    cpdef tuple completed(self, tuple args)
    @cython.locals(facts=list, position=Py_ssize_t)
    cpdef choose(self, tuple args, place)

cpdef Specializer specializer_of(function)
cpdef check_sizes(kernel, grid, block, total, shared)
cpdef tuple count_programs(chosen, tuple args, grid)
cdef _constant_fact(value)
@cython.locals(names=tuple, position=Py_ssize_t)
cdef dict _by_name(function, tuple args)
