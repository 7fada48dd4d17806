# options: no_gc=True
cimport cython

from ..._plan.dispatch.estimates cimport Estimate
from ..work.base cimport Work
from ..work.forecasts cimport Forecasts
from .batch cimport MergedBatch

cdef object OURS, Opcode, Results, perf_counter

cdef class BatchReplay(Work):
    cdef MergedBatch _batch
    cdef object _session, _graphs, _recording, _staging, _fresh, _destinations, _instance, _ticket
    cdef list _sources
    cdef dict _host_items, _blocks
    cdef bint _to_host

    cpdef bint prepare(self, bint may_wait) except -1
    @cython.locals(batch=MergedBatch)
    cdef bint _take_fresh(self, bint may_wait) except -1
    cpdef Estimate estimate(self, Forecasts forecasts, part)
    @cython.locals(commands=list)
    cpdef issue(self, pump, stream, waits, bint overlaps)
    @cython.locals(commands=list, sources=list)
    cdef list _fill(self, index, address, nbytes)
    cpdef let_go(self)
