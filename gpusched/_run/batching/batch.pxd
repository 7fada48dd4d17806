cimport cython

from ..._describe.spans cimport Span
from ..aio.waiters cimport Waiter
from ..engine.op cimport Op
from ..memory.allocation cimport drop, keep
from .groups cimport Group
from .items cimport with_producer
from .request cimport Request

cdef class MergedBatch(Waiter):
    cdef readonly Group group
    cdef readonly list requests, torch_streams, cupy_streams
    cdef readonly tuple producers
    cdef readonly bint is_contiguous
    cdef public Request leader
    cdef public Op op
    cdef public list ran
    cdef public tuple overdue
    cdef public object results, error
    cdef public long long size, wanted
    cdef public double started_at
    cdef public bint is_replay, is_typical
    cdef list _held
    cdef object _on_settled

    cdef _take(self, Request request)
    @cython.locals(request=Request, span=Span)
    cpdef list addresses(self, Py_ssize_t column)
    @cython.locals(request=Request)
    cpdef list items(self, Py_ssize_t column)
    @cython.locals(request=Request)
    cpdef bint has_host_items(self, Py_ssize_t column) except -1
    cpdef tuple first_streams(self)
    cpdef wake(self)
    cpdef let_go(self)
