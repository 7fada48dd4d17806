cimport cython

from ..engine.engine cimport Engine
from ..engine.op cimport Op
from ..submit.submission cimport Submission
from .batch cimport MergedBatch
from .groups cimport Group, Lane
from .ledger cimport RequestLedger
from .replaying cimport BatchReplay
from .request cimport Request
from .runner cimport Runner

cdef int AWAITED
cdef object perf_counter

@cython.final
cdef class Flights:
    cdef readonly list failed
    cdef public object refusal
    cdef RequestLedger _ledger
    cdef Engine _engine
    cdef object _workers, _on_landed, _timeout_of
    cdef Runner _runner
    cdef bint _is_observed

    @cython.locals(batch=MergedBatch)
    cpdef send(self, Group group, list requests, double now)
    @cython.locals(leader=Submission, finish_by=double)
    cdef _admit(self, MergedBatch batch, work)
    @cython.locals(request=Request, latest=double)
    cdef double _finish_by(self, list requests)
    @cython.locals(group=Group, lane=Lane, op=Op, request=Request, now=double, began=double)
    cpdef _settled(self, MergedBatch batch)
    @cython.locals(request=Request, index=Py_ssize_t)
    cdef _deliver(self, MergedBatch batch)
    cpdef recover(self, MergedBatch batch)
    @cython.locals(request=Request, wanted=list)
    cdef _run_in_halves(self, MergedBatch batch)
    @cython.locals(request=Request)
    cdef _fail_all(self, MergedBatch batch, error)
    cdef _forget(self, MergedBatch batch)

cdef bint _is_everyones(MergedBatch batch, error) except -1
@cython.locals(request=Request)
cdef tuple _record(MergedBatch batch)
