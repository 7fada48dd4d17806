cimport cython

@cython.final
cdef class Affinity:
    cdef object _running_loop, _own_loop
    cdef public bint is_forked

    cpdef check(self)
