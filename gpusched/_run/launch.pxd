from .op cimport Op

cdef class Launch:
    cdef readonly Op _op
    cdef readonly object _intake
    cdef object __weakref__
