cimport cython

from ..submit.admission cimport Admission
from ..submit.submission cimport Submission
from ..work.base cimport Work
from .items cimport ItemReader
from .merger cimport Merger
from .request cimport Request, new_request

cdef object perf_counter

@cython.final
cdef class Intake:
    cdef Admission _admission
    cdef ItemReader _reader
    cdef Merger _merger
    cdef Work _no_work
    cdef object _new_waiter

    @cython.locals(submission=Submission, request=Request)
    cpdef Request begin(
        self, tuple items, priority, tenant, queue_timeout, finish_within, after, stream
    )
    cpdef bint admit(self, Request request) except -1
    cpdef row(self, Request request)
    cpdef abandon(self, Request request, error)
