cimport cython

from ..._plan.lines cimport Link
from ..aio.waiters cimport Waiter
from ..memory.allocation cimport drop
from ..submit.submission cimport Submission

@cython.final
cdef class Request:
    cdef readonly Submission submission
    cdef readonly Waiter waiter
    cdef public double arrived_at, expires_at
    cdef public list columns, items, spans, uncopied
    cdef public tuple producers
    cdef public object modes, torch_stream, cupy_stream, gate, group, batch, row, error
    cdef public Link turn
    cdef public bint is_admitted, is_contiguous, is_over

    @cython.locals(submission=Submission)
    cpdef key(self)
    cpdef bint is_wanted(self)
    cpdef end(self, row, error)

@cython.locals(request=Request)
cpdef Request new_request(Submission submission, Waiter waiter, double now)
