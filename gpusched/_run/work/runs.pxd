# options: no_gc=True
cimport cython

from ..._plan.dispatch.estimates cimport Estimate
from .base cimport Work
from .forecasts cimport Forecasts
from .staged cimport HostWork

@cython.locals(run=Work)
cpdef Work new_run(name, program, producers, memory)
cdef _issue(Work run, tuple commands, pump, stream, waits, bint overlaps)

cdef class ProgramRun(Work):
    cdef readonly object program

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)

cdef class StagedRun(HostWork):
    cdef readonly object program
    cdef object _commands, _events, _memory

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)
