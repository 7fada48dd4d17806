cimport cython

from ..._describe.spans cimport Span
from ..._plan.graph.graph cimport Graph
from ..._plan.graph.node cimport Node
from ..work.base cimport StagedWork
from .ledger cimport Ledger
from .op cimport HostStep, Op, new_host_step

cdef int HOST, SUBMITTED

@cython.final
cdef class HostSteps:
    cdef Graph _graph
    cdef Ledger _ledger
    cdef object _failures, _workers, _enter

    @cython.locals(step=HostStep)
    cpdef add_before(self, Op op, StagedWork work)
    @cython.locals(graph=Graph, span=Span)
    cdef bint _has_run_at_once(self, StagedWork work)
    @cython.locals(step=HostStep)
    cpdef add_after(self, Op op, StagedWork work)
    @cython.locals(op=Op)
    cpdef start(self, HostStep step)
