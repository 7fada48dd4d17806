# options: freelist=1
cimport cython

@cython.final
cdef class LaunchRequest:
    cdef public tuple args
    cdef public object kernel, grid, block, total, shared, attrs, touches, scratch

    cpdef bint has_launch_options(self)

@cython.final
cdef class Prebuilt:
    cdef readonly object request

@cython.locals(request=LaunchRequest)
cpdef LaunchRequest launch_request(kernel, tuple args, grid, block, total, shared, attrs, touches)
