cimport cython

from .accepted cimport AcceptedDtypes

@cython.final
cdef class ValueSlot:
    cdef public Py_ssize_t index, offset, size
    cdef public object code, ctype, least, most, numpy_type, usual, what

@cython.final
cdef class PointerSlot:
    cdef public Py_ssize_t index, offset
    cdef public unsigned long long alignment
    cdef public int access
    cdef public bint untyped
    cdef public object code, ctype, extent, extent_text, pointee_size, what
    cdef public AcceptedDtypes dtypes
