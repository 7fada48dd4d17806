# options: freelist=1
cimport cython

@cython.final
cdef class LaunchRequest:
    cdef public tuple args
    cdef public object kernel, grid, block, total, shared, attrs, touches, scratch

    cpdef bint has_launch_options(self)
