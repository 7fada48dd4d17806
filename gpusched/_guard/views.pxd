# options: freelist=1024
cimport cython

@cython.final
cdef class ArrayView:
    cdef public object address, start, end, nbytes, shape, strides, dtype
    cdef public object owner, producer, host, snapshot, handle
    cdef public bint contiguous, writable

cdef class SchedulerArray:
    cdef public object _place
    cdef public ArrayView _view

@cython.final
cdef class Borrowed:
    cdef readonly object array, hold

@cython.locals(owner=Borrowed)
cpdef Borrowed borrow(array, hold)
