cimport cython

from ..dispatch.estimates cimport Estimate
from ..dispatch.job cimport Job
from ..fairness.shares cimport ShareLine, Shares
from .flights cimport Flight
from .horizon cimport Horizon

cdef long long KEEN_JOBS
cdef double KEEN_WORK, COMEBACK, LEAST_DUTY, UNMEASURED, WIDE

@cython.final
cdef class Fairness:
    cdef Horizon _horizon
    cdef double _passed, _yielded_at, _yielded_from, _least_tag
    cdef public double looked_at

    @cython.locals(line=ShareLine, ahead=double, estimate=Estimate)
    cpdef double join(self, Job job)
    @cython.locals(line=ShareLine)
    cpdef leave(self, Job job)
    cpdef bint may_pass(self, Job job, double seconds)
    @cython.locals(keen=ShareLine, until=double)
    cpdef bint must_yield(self, long long part, ShareLine line, double now)
    @cython.locals(seconds=double)
    cdef _bill_for_yielding(self, ShareLine line, ShareLine keen, double now)
    @cython.locals(seconds=double)
    cpdef bill(self, Flight flight, ShareLine line, Shares shares, double now)
    cpdef bill_ahead(self, Job job, ShareLine line, Shares shares, double now)
    @cython.locals(line=ShareLine)
    cpdef bill_more(self, Job job, double seconds)
    @cython.locals(line=ShareLine)
    cpdef settle_ahead(self, Job job, Shares shares, double now)
    cpdef bill_the_rest(self, Job job, Flight flight)
    cpdef settle(self, Flight flight, ShareLine line, Shares shares, double now)

cdef bint _feeds_device(ShareLine line)
