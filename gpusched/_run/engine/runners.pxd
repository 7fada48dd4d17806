cimport cython

from ..._plan.dispatch.estimates cimport Estimate
from ..._plan.dispatch.streams cimport Stream, waits
from ..._plan.fairness.shares cimport Shares
from .op cimport Op

cdef long long _LOWEST, _HIGHEST
cdef object QUEUED

@cython.final
cdef class Runner:
    cdef readonly object thread, priority, outcomes
    cdef readonly dict streams
    cdef readonly list ahead
    cdef public Op running
    cdef public bint is_signalling
    cdef public object cancel_timer
    cdef Estimate _estimate
    cdef double _seconds

    cpdef bint has_room_for(self, Op op) except -1
    @cython.locals(estimate=Estimate, previous=Op)
    cdef bint _continues_the_run(self, Op op) except -1
    cpdef note_returned(self, Op op, double seconds)
    @cython.locals(other=Op)
    cpdef bint is_below(self, Op op) except -1
    cpdef bint has_more_to_do(self) except -1

@cython.final
cdef class Backlog:
    cdef readonly long long priority
    cdef readonly Shares held
    cdef public Op offered

    @cython.locals(other=Op)
    cpdef bint has_offered_a_peer_of(self, Op op) except -1

@cython.final
cdef class Runners:
    cdef list _spare
    cdef dict _by_priority, _backlogs
    cdef object _dispatcher, _accounts, _stream_count

    @cython.locals(runners=list, runner=Runner)
    cpdef Runner runner_for(self, Op op)
    @cython.locals(runners=list)
    cpdef Runner usual_runner_for(self, Op op)
    cpdef Stream stream_of(self, Runner runner, Op op)
    @cython.locals(backlog=Backlog)
    cpdef Backlog backlog_for(self, Op op)

cdef long long _nearest(long long priority)
