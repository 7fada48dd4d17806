cimport cython

from .batch cimport MergedBatch
from .items cimport with_producer
from .replaying cimport BatchReplay

@cython.final
cdef class Runner:
    cdef readonly object name
    cdef object _session, _function, _graphs, _context, _kind, _gate, _declared, _max_size
    cdef tuple _spans, _producers
    cdef bint _to_host

    cpdef size_for(self, count)
    @cython.locals(producers=tuple)
    cpdef work_for(self, MergedBatch batch)
    cdef tuple _producers_of(self, MergedBatch batch)
