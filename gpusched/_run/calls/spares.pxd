cimport cython

@cython.final
cdef class Spares:
    cdef object __weakref__
    cdef object _results, _maker, _workers, _streams, _ready, _refill
    cdef Py_ssize_t _count, _most
    cdef bint _has_arrays, _has_failed

    cpdef take(self)
