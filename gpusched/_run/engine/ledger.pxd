cimport cython

from ..._plan.capacity cimport Capacity
from ..._plan.fairness.accounts cimport Accounts
from ..work.base cimport StagedWork, Work
from .op cimport Op

cdef int AWAITED, INTERNAL, SUBMITTED
cdef object DONE, QUEUED, RUNNING

@cython.final
cdef class Ledger:
    cdef Capacity _capacity
    cdef Accounts _accounts
    cdef object _deadlines, _reporter
    cdef bint _is_observed
    cdef readonly dict live, flights
    cdef public double oldest_flight_since
    cdef readonly long long done

    cpdef open(self, Op op, double now)
    cpdef start(self, Op op, double now)
    cpdef add_flight(self, Op op, ticket, double now)
    @cython.locals(was_queued=bint, is_heard=bint)
    cpdef settle(self, Op op, state, double now)
    @cython.locals(work=Work)
    cpdef let_go(self, Op op)
    cdef _leave_queue(self, Op op)
