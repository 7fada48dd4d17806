cimport cython

from ..._plan.dispatch.job cimport Job
from ..._plan.fairness.accounts cimport Account
from ..._plan.graph.node cimport Node
from ..aio.waiters cimport Waiter
from ..work.base cimport Work

cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_Track(object)
    void PyObject_GC_UnTrack(object)

cdef bint IS_COMPILED
cdef int HOST
cdef dict NEXT_STATES

cdef class HostStep

@cython.final
cdef class Op(Job):
    cdef public int audience, open_nodes
    cdef public Work work
    cdef public HostStep step_before, step_after
    cdef public Waiter caller
    cdef public double handed_at, settled_at, leave_by
    cdef public object name, state, tenant, deadline, waiters, result, device_span, merged

    cdef init_op(self, Work work, long long priority, Account account, int audience)
    cpdef move_to(self, state)
    cpdef bint is_settled(self)
    cpdef Node last_node(self)
    @cython.locals(caller=Waiter)
    cpdef bint is_abandoned(self)
    cpdef bint is_due_to_leave(self, double now)
    cpdef bint is_reading_inputs(self)
    cpdef set_caller(self, Waiter caller)
    cpdef wake_all(self)
    cpdef bint forget(self)
    cpdef drop_result(self)
    @cython.locals(step=HostStep)
    cpdef hide(self)
    cpdef reveal(self)

@cython.locals(op=Op)
cpdef Op new_op(Work work, long long priority, Account account, int audience)

@cython.final
cdef class HostStep(Node):
    cdef public Op op

@cython.locals(step=HostStep)
cpdef HostStep new_host_step(Op op, spans)
