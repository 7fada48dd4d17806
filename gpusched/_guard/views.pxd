# options: freelist=1024
cimport cython

@cython.final
cdef class ArrayView:
    cdef public object address, start, end, nbytes, shape, strides, dtype
    cdef public object owner, producer, host, snapshot, handle
    cdef public bint contiguous, writable, is_pinned

    @cython.locals(part=ArrayView, row=Py_ssize_t)
    cdef ArrayView rows(self, Py_ssize_t first, Py_ssize_t count, tuple shape)
    cpdef bint is_on_host(self)

@cython.locals(view=ArrayView)
cpdef ArrayView contiguous_view(address, shape, dtype, owner, nbytes)

cdef class SchedulerArray:
    cdef public object _place
    cdef public ArrayView _view

@cython.final
cdef class Borrowed:
    cdef readonly object array, hold

cpdef use_in_place(ArrayView view)
@cython.locals(owner=Borrowed)
cpdef Borrowed borrow(array, hold)
