cimport cython

from ..._plan.capacity cimport Capacity
from ..._plan.fairness.accounts cimport Account, Accounts
from ..submit.submission cimport Submission
from .batch cimport MergedBatch
from .request cimport Request

@cython.final
cdef class RequestLedger:
    cdef readonly dict live
    cdef Capacity _capacity
    cdef Accounts _accounts
    cdef object _engine, _dispatcher, _loop
    cdef readonly list drains
    cdef long long _serial

    cpdef open(self, Request request)
    @cython.locals(submission=Submission)
    cpdef leave_queue(self, Request request)
    @cython.locals(submission=Submission)
    cpdef close(self, Request request)
    @cython.locals(request=Request, account=Account, accounts=dict)
    cpdef take_off(self, MergedBatch batch, double now)
    @cython.locals(request=Request, account=Account, payer=Account, rows=dict)
    cpdef land(self, MergedBatch batch, bint is_done)
