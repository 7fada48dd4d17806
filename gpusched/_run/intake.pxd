cimport cython

from .composer cimport Composer
from .engine cimport Engine
from .launch cimport Launch
from .op cimport Op, new_op
from .waiters cimport Waiter

cdef object perf_counter

@cython.final
cdef class Intake:
    cdef public Engine engine
    cdef public Composer composer
    cdef public object lobby, raise_if_cancelled
    cdef public bint is_forked
    cdef object _running_loop, _own_loop, _new_waiter
    cdef public double last_yield

    cpdef check_thread(self)
    cpdef check_open(self)
    @cython.locals(op=Op)
    cpdef Op new_op(self, priority, tenant, queue_timeout, after, stream)
    cpdef submit_nowait(self, Op op)
    cpdef bint enter(self, Op op)
    cdef _admit(self, Op op)
    @cython.locals(caller=Waiter)
    cpdef admit_with_caller(self, Op op)
    cpdef admit_with_handle(self, Op op)
    cpdef result(self, Op op)
