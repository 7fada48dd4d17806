cimport cython

@cython.final
cdef class Affinity:
    cdef object _running_loop, _own_loop, _place, _current_call
    cdef public bint is_forked

    cpdef check(self)
