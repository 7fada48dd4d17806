cimport cython

@cython.final
cdef class Borrowed:
    cdef readonly object array, hold
