cimport cython

from ..._plan.dispatch.streams cimport Stream
from .op cimport Op
from .records cimport record_of

cdef int INTERNAL
cdef object IGNORING

@cython.final
cdef class Reporter:
    cdef readonly bint is_observed, timing
    cdef readonly object counts
    cdef readonly list news
    cdef tuple _observers
    cdef object _scheduler
    cdef bint _is_delivering

    cpdef handed_over(self, Op op, Stream stream, dict flights)
    cdef bint _wants_hand_overs(self)
    cpdef settled(self, Op op)
    @cython.locals(told=Py_ssize_t)
    cpdef deliver(self)
    cpdef tell(self, method, record=*)
