cimport cython

from .._plan.node cimport Node
from .waiters cimport Waiter

cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_Track(object)
    void PyObject_GC_UnTrack(object)

cdef int DEVICE

@cython.final
cdef class Op(Node):
    cdef public bint is_counted, is_orphan, settled, was_submitted, has_handle
    cdef public Waiter caller
    cdef public double handed_at, settled_at
    cdef public object name, request, commands, eager_commands, instead, producers, named_producer
    cdef public object plan, arguments, holds, escort, deadline, cancel_timer, waiters, device_span

    cdef _init(self, name, long long priority, tenant)
    cpdef Node last_node(self)
    cpdef long long staged_bytes(self)
    cpdef bint is_abandoned(self)
    cdef hide(self)
    cdef reveal(self)
    cpdef wake_all(self)
    cpdef let_go(self)

@cython.locals(op=Op)
cpdef Op new_op(name, long long priority, tenant)

cdef class HostStep(Node):
    cdef public Op op
    cdef public bint has_started
