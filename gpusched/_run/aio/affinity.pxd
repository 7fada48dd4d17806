cimport cython

@cython.final
cdef class Affinity:
    cdef object _running_loop, _own_loop, _place
    cdef public bint is_forked, has_calls

    cpdef check(self)
