# options: no_gc=True
from ..memory.allocation cimport drop, hold

cdef class Work:
    cdef public object name, spans, producers, result
    cdef public int weight
    cdef public bint uses_stream, is_cooperative, may_overlap

    cpdef init_work(self, name, spans, producers)
    cpdef issue(self, pump, stream, waits, bint overlaps)
    cpdef let_go(self)

cdef class StagedWork(Work):
    cdef public object inputs, needed_inputs, outputs
    cdef public long long staged_bytes
