cimport cython

from ..._plan.dispatch.dispatcher cimport Dispatcher
from ..._plan.dispatch.streams cimport waits
from ..._plan.graph.graph cimport Graph
from ..work.call cimport Call
from .ledger cimport Ledger
from .op cimport Op
from .reporting cimport Reporter
from .runners cimport Backlog, Runner, Runners
from .timekeeper cimport Timekeeper

cdef object QUEUED, partial, perf_counter

@cython.final
cdef class Calls:
    cdef readonly dict backlog
    cdef readonly Runners _runners
    cdef Timekeeper _timekeeper
    cdef Graph _graph
    cdef Dispatcher _dispatcher
    cdef Ledger _ledger
    cdef Reporter _reporter
    cdef object _failures, _tickets, _pump, _loop, _enter, _on_fault
    cdef bint _is_halted

    cpdef admit(self, Op op)
    @cython.locals(call=Call, backlog=Backlog, runner=Runner, is_its_turn=bint)
    cpdef dispatch(self, Op op, double now)
    @cython.locals(backlog=Backlog)
    cdef bint _holds_any(self, long long priority) except -1
    @cython.locals(awaited=list, backlog=Backlog, op=Op, rival=Op, call=Call, runner=Runner)
    cpdef bint offer(self) except -1
    cdef _start(self, Op op, Runner runner, double now)
    cdef _post(self, Op op, Runner runner)
    cdef _set_timer(self, Runner runner)
    @cython.locals(op=Op, now=double)
    cdef _returned(self, Runner runner, outcome)
    cdef _charge(self, Op op, outcome)
    cdef _end(self, Op op, double now)

cdef Call _call_of(Op op)
