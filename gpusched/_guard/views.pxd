cdef class Borrowed:
    cdef readonly object array, hold
