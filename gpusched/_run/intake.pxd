cimport cython

from .composer cimport Composer
from .engine cimport Engine
from .launch cimport Launch
from .op cimport Op

cdef class Intake:
    cdef public Engine engine
    cdef public Composer composer
    cdef public object lobby
    cdef public bint is_forked
    cdef object _running_loop, _own_loop, _new_waiter, _raise_if_cancelled
    cdef double _last_yield

    cpdef check_thread(self)
    cpdef check_open(self)
    @cython.locals(op=Op)
    cpdef Op new_op(self, priority, tenant, queue_timeout, after, stream)
    cpdef submit_nowait(self, Op op)
    cdef bint _enter(self, Op op)
    cdef _admit(self, Op op)
    cdef _admit_with_handle(self, Op op)
