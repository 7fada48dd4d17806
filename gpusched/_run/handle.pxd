cimport cython

from .engine.op cimport Op

cdef class Launch:
    cdef readonly Op _op
    cdef readonly object _client
    cdef object __weakref__

@cython.locals(handle=Launch)
cpdef Launch new_handle(Op op, client)
