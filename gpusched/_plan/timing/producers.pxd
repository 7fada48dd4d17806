cimport cython

from ..dispatch.job cimport Job
from ..lines cimport Line

cdef long long MOST_REMEMBERED

cpdef key_of(producers)

@cython.final
cdef class Follow:
    cdef public object producers, key
    cdef public long long serial
    cdef public double since
    cdef public bint was_refused
    cdef public list streams
    cdef public Line parked

@cython.final
cdef class Producers:
    cdef public list due
    cdef public dict open
    cdef dict _passed, _refused

    cpdef check(self, Job job)
    cpdef bint can_follow(self, Job job, key)
    @cython.locals(follow=Follow)
    cpdef Follow follow(self, producers, list busy, long long serial, double now)
    cpdef end(self, Follow follow)
    cpdef clear(self)
