cimport cython

@cython.final
cdef class Borrowed:
    cdef readonly object array, hold

@cython.locals(owner=Borrowed)
cpdef Borrowed borrow(array, hold)
