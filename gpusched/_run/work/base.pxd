# options: no_gc=True
from ..._plan.dispatch.estimates cimport Estimate
from ..memory.allocation cimport drop, hold
from .forecasts cimport Forecasts

cdef class Work:
    cdef public object name, gate, spans, producers, result
    cdef public int weight
    cdef public bint uses_stream, is_call, is_cooperative, is_divisible, is_eager, may_overlap

    cpdef init_work(self, name, spans, producers)
    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef issue(self, pump, stream, waits, bint overlaps)
    cpdef let_go(self)

cdef class StagedWork(Work):
    cdef public object inputs, needed_inputs, outputs
    cdef public long long staged_bytes
