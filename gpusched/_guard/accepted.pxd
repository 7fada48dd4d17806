cimport cython

@cython.final
cdef class AcceptedDtypes:
    cdef unsigned long long itemsize
    cdef bint is_complex
    cdef dict _known
    cdef object _dtype
    cdef Py_ssize_t _group

    cdef bint tune_to(self, dtype, array)
