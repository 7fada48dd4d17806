cimport cython

from ..graph.node cimport Node
from ..graph.waits cimport Wait
from ..lines cimport remove_from
from .job cimport Job

cdef double STUCK_AFTER
cdef long long STUCK_LOAD

cdef class Level

cdef class Stream:
    cdef public object handle, index
    cdef public Level level
    cdef public long long load, tail, finished
    cdef public double progress_at

    cpdef bint has_followers(self)

@cython.final
cdef class Level:
    cdef public list streams, idle
    cdef public long long rank

    @cython.locals(stream=Stream, best=Stream, load=cython.longlong, lightest=cython.longlong)
    cpdef Stream choose(self, double now)

@cython.final
cdef class Streams:
    cdef list _levels
    cdef long long _lowest, _highest

    cpdef Level level(self, long long priority)
    @cython.locals(stream=Stream, wait=Wait)
    cpdef Stream choose(self, Job job, double now)
    cpdef occupy(self, Stream stream, long long ticket, double now)
    cpdef vacate(self, Stream stream, long long ticket, double now)

@cython.locals(wait=Wait, other=Stream)
cpdef waits(Node node, Stream stream)
