cdef class ValueSlot:
    cdef public Py_ssize_t index
    cdef public object code, ctype, offset, unpack, usual, what

cdef class PointerSlot:
    cdef public Py_ssize_t index
    cdef public unsigned long long alignment
    cdef public bint untyped
    cdef public dict groups
    cdef public object access, code, ctype, extent, extent_text, offset, pointee_size, what
