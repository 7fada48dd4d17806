cimport cython

from .request cimport LaunchRequest, launch_request

cdef object Marked

@cython.final
cdef class Placeholder:
    cdef readonly Py_ssize_t index
    cdef readonly object name

cdef filled(item, tuple values)
cdef _filled_part(part, tuple values)
cpdef filled_step(step, tuple values)
