# options: no_gc=True
cimport cython

from ..._graphed.recording cimport Instance, Recording
from ..._plan.dispatch.estimates cimport Estimate
from .base cimport Work
from .forecasts cimport Forecasts

cdef class Replay(Work):
    cdef Recording recording
    cdef Instance instance
    cdef list starts
    cdef object graphed, fresh, ticket

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    @cython.locals(instance=Instance)
    cpdef issue(self, pump, stream, waits, bint overlaps)
    cpdef let_go(self)

@cython.locals(replay=Replay)
cpdef Replay new_replay(
    graphed, Recording recording, leaves, list starts, spans, producers, fresh
)
