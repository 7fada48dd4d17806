# options: no_gc=True
cimport cython

from ..._plan.dispatch.estimates cimport Estimate
from .base cimport Work
from .forecasts cimport Forecasts
from .program cimport Program
from .staged cimport HostWork

@cython.locals(run=Work)
cpdef Work new_run(name, Program program, producers, memory)
cdef _issue(Work run, tuple commands, pump, stream, waits, bint overlaps)

cdef class ProgramRun(Work):
    cdef readonly Program program

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)

cdef class StagedRun(HostWork):
    cdef readonly Program program
    cdef object _commands, _events, _memory

    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)
