cimport cython

from ..dispatch.estimates cimport Estimate
from .flights cimport Flight, TimedStream
from .ledger cimport Ledger

cdef double NEAREST, FARTHEST, WIDENING, NARROWING, SOONEST, FOR_EVER, WIDE

@cython.final
cdef class Horizon:
    cdef Ledger _ledger
    cdef public double seconds, wake_at

    cpdef adapt(self, bint ran_dry)
    cpdef wake_by(self, double time)
    @cython.locals(flight=Flight, seconds=double, progress=double, is_head=bint)
    cpdef double remaining(self, TimedStream stream, double now)
    @cython.locals(excess=double)
    cpdef bint is_far(self, TimedStream stream, double now)
    @cython.locals(head=Flight, index=cython.longlong, work=double, seconds=double, is_a_guess=bint)
    cpdef bint is_full(self, Estimate estimate, long long urgency, double now)
    @cython.locals(head=Flight, seconds=double, flight=Flight)
    cpdef double expected(self, TimedStream stream, double now)
    @cython.locals(seconds=double, head=Flight)
    cpdef double backlog(self, long long part, long long urgency, bint sees_opaque, double now)
    @cython.locals(head=Flight)
    cpdef double next_gap(self, long long part, long long urgency, double now)
    cpdef bint has_other_flights(self)
    @cython.locals(seconds=double, head=Flight)
    cpdef double longest(self, double now)
    cdef _wake_after(self, Flight head, double seconds, double now)

@cython.locals(last=Flight)
cdef bint _is_rival(Flight head, long long part, long long urgency)

cdef bint _fills(Flight head, bint sees_opaque)

@cython.locals(head=Flight, last=Flight)
cdef double _width(TimedStream stream)
