cimport cython

cdef object CALL

@cython.final
cdef class Affinity:
    cdef object _running_loop, _own_loop, _place
    cdef public bint is_forked

    cpdef check(self)
