from .engine.op cimport Op

cdef class Launch:
    cdef readonly Op _op
    cdef readonly object _client
    cdef object __weakref__
