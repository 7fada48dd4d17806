cimport cython

from ..._plan.timing.dispatcher cimport TimedDispatcher
from ..._plan.timing.horizon cimport Horizon
from ..work.forecasts cimport Forecasts
from .op cimport Op

cdef double FOR_EVER, UNTIMED, WORTH_POLLING
cdef object perf_counter

@cython.final
cdef class Timekeeper:
    cdef public TimedDispatcher dispatcher
    cdef public Forecasts forecasts
    cdef Horizon _horizon
    cdef list _due
    cdef object _pump, _loop, _cancel_timer
    cdef dict _pieces, _follows, _commands
    cdef Op _op
    cdef double _timer_at
    cdef public object on_timer

    cpdef issue(self, Op op, stream, waits, bint overlaps)
    @cython.locals(op=Op, dispatcher=TimedDispatcher)
    cpdef submit(self, stream, commands, waits, producers)
    cpdef long long watch(self, long long event, stream, double since)
    cpdef bint took_piece(self, Op op, ticket, double now)
    cpdef complete(self, ticket, double now)
    cpdef bint refused(self, ticket)
    @cython.locals(times=object, op=Op)
    cpdef measure(self, dict flights)
    @cython.locals(wake_at=double)
    cpdef bint is_due(self)
    cpdef arrange(self, double now)
    cpdef stop_timer(self)
    cpdef halt(self)
