cimport cython

cdef class Waiter:
    cdef public bint is_done, is_cancelled

    cpdef wake(self)

cdef class AsyncioWaiter(Waiter)

@cython.final
cdef class Resumer:
    cdef public object loop, success
    cdef public bint is_due
    cdef list _woken

    @cython.locals(waiter=AsyncioWaiter)
    cdef Waiter _new_waiter(self)
    cpdef add(self, AsyncioWaiter waiter)
    @cython.locals(waiter=AsyncioWaiter, resumed=Py_ssize_t)
    cpdef resume_all(self)

cdef class AsyncioWaiter(Waiter):
    cdef public bint _asyncio_future_blocking
    cdef Resumer _resumer
    cdef object _callback, _context, _message

    cpdef wake(self)
    cpdef resume(self)

cdef class TrioWaiter(Waiter):
    cdef object _lowlevel, _task

    cpdef wake(self)
