cimport cython

@cython.final
cdef class ValueSlot:
    cdef public Py_ssize_t index, offset, size
    cdef public object code, ctype, least, most, numpy_type, usual, what

@cython.final
cdef class PointerSlot:
    cdef public Py_ssize_t index, offset
    cdef public unsigned long long alignment, itemsize
    cdef public int access
    cdef public bint is_complex, untyped
    cdef public object code, ctype, extent, extent_text, pointee_size, what
    cdef dict _known
    cdef object _dtype
    cdef Py_ssize_t _group

    cdef bint tune_to(self, array)
