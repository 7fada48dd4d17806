cimport cython

from .._plan.door cimport Door
from .._plan.node cimport Node
from .._plan.planner cimport Planner
from .._plan.streams cimport Stream, waits
from .op cimport HostStep, Op

cdef object LAUNCH, perf_counter
cdef Py_ssize_t CROWD

@cython.final
cdef class Engine:
    cdef public Planner planner
    cdef public Door door
    cdef public dict live, flights, at_door
    cdef public long long done
    cdef public double oldest_flight_since
    cdef public bint is_halted
    cdef public object pump, loop, reporter, failures, on_fault, on_idle, refusal
    cdef bint _is_observed, _is_timing, _was_crowded
    cdef object _host_steps, _submit

    cpdef check_open(self)
    @cython.locals(now=double)
    cpdef admit(self, Op op, after)
    @cython.locals(stream=Stream)
    cdef _hand_over(self, Op op, double now)
    cpdef leave_queue(self, Op op)
    @cython.locals(now=double, op=Op, tickets=list)
    cpdef bint visit(self)
    cpdef advance(self, double now)
    @cython.locals(op=Op)
    cdef bint _hand_over_next(self, double now)
    @cython.locals(op=Op)
    cdef _retire(self, Node node, double now)
    cpdef settle(self, Op op, double now)
