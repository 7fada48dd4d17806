cimport cython

from ..dispatch.estimates cimport Estimate
from ..dispatch.streams cimport Level, Stream
from ..fairness.accounts cimport Account
from ..fairness.shares cimport ShareLine
from ..lines cimport Line

cdef class TimedStream(Stream)

@cython.final
cdef class Pieces:
    cdef public double since, ran, charged
    cdef public long long total, issued, ticket
    cdef public TimedStream stream

@cython.final
cdef class Flight:
    cdef public Account account
    cdef public Estimate estimate
    cdef public TimedStream stream
    cdef public long long ticket, urgency, weight, part, rank
    cdef public Pieces pieces
    cdef public bint is_last, is_brief, is_timed, may_have_waited, is_opaque, is_known, was_stalled
    cdef public ShareLine line
    cdef public double billed, handed_at, ended_at, ran, charged, fraction, width, low, expected
    cdef public double high, passed, since, progress, accrued, rate, cut

cdef class TimedStream(Stream):
    cdef public list flights
    cdef public object owner, producer, producers
    cdef public Flight tail_flight
    cdef public bint is_blocked, tail_blocks, has_moved, was_far, is_stalled
    cdef public Line parked
    cdef public long long producer_ticket

    cpdef bint has_followers(self)
