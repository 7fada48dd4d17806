cimport cython

@cython.final
cdef class Fresh:
    cdef readonly list leaves, addresses

@cython.final
cdef class Results:
    cdef readonly list blocks, starts, _leaves, _passed_back
    cdef readonly object _structure
    cdef object _is_inference

    cpdef assemble(self, Fresh fresh, arguments)
