# options: no_gc=True
cimport cython

from ..._plan.dispatch.estimates cimport Estimate
from .base cimport Work
from .forecasts cimport Forecasts

cdef class Replay(Work):
    cdef object graphed, recording, starts, fresh, instance, ticket

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)
    cpdef let_go(self)

@cython.locals(replay=Replay)
cpdef Replay new_replay(graphed, recording, leaves, starts, fresh, spans, producers)
