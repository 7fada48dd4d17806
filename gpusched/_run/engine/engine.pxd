cimport cython

from ..._plan.capacity cimport Capacity
from ..._plan.dispatch.dispatcher cimport Dispatcher
from ..._plan.dispatch.streams cimport Stream, waits
from ..._plan.dispatch.window cimport Window
from ..._plan.fairness.accounts cimport Account, Accounts
from ..._plan.graph.graph cimport Graph
from ..._plan.graph.node cimport Node
from ..aio.waiters cimport Waiter
from ..work.base cimport StagedWork, Work
from .calls cimport Calls
from .ledger cimport Ledger
from .op cimport HostStep, Op, new_op
from .steps cimport HostSteps
from .timekeeper cimport Timekeeper

cdef object DONE, FAILED, QUEUED, perf_counter

@cython.final
cdef class Engine:
    cdef readonly Graph graph
    cdef readonly Capacity capacity
    cdef readonly Accounts accounts
    cdef readonly Ledger ledger
    cdef readonly object reporter, snapshots, drains, tickets, refusal
    cdef readonly bint is_halted
    cdef Dispatcher _dispatcher
    cdef HostSteps _steps
    cdef Timekeeper _timekeeper
    cdef dict _watches, _side_tickets
    cdef dict _call_backlog
    cdef readonly Calls _calls
    cdef object _deadlines, _failures, _pump, _on_fault, _on_bug, _draining
    cdef bint _is_observed, _is_timing

    @cython.locals(now=double, op=Op)
    cpdef Op admit(
        self, Work work, long long priority, tenant, Account account, after, deadline,
        int audience, Waiter caller, double finish_by=*,
    )
    @cython.locals(now=double, timekeeper=Timekeeper)
    cpdef bint visit(self)
    cpdef check_open(self)
    @cython.locals(graph=Graph, late=list)
    cdef _advance(self, double now)
    @cython.locals(op=Op)
    cdef bint _hand_over_next(self, double now)
    @cython.locals(work=Work, stream=Stream, overlaps=bint, is_first=bint, timekeeper=Timekeeper)
    cdef _hand_over(self, Op op, double now)
    @cython.locals(flights=dict, op=Op, used=cython.longlong, timekeeper=Timekeeper, window=Window)
    cdef _complete(self, tickets, double now)
    @cython.locals(op=Op)
    cdef _retire(self, Node node, double now)
