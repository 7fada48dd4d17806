cimport cython

@cython.final
cdef class LaunchCall:
    cdef public tuple args
    cdef public object kernel, grid, block, total, shared, attrs, touches
