cimport cython

from ..lines cimport remove_from
from .flights cimport TimedStream

cdef long long LONG_COPY_WAITS

@cython.final
cdef class HardwareQueues:
    cdef long long _most
    cdef public list blocked

    @cython.locals(left=cython.longlong, stream=TimedStream)
    cpdef bint has_one_for(self, level, long long rank, account)
    @cython.locals(stream=TimedStream)
    cpdef bint has_one_for_copies(self)
    cpdef bint is_none_left(self)
    cpdef take(self, TimedStream stream)
    cpdef review(self, TimedStream stream)
