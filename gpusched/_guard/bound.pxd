cimport cython

@cython.final
cdef class Bound:
    cdef public object arguments, spans, producers, staged
