cimport cython

from ..dispatch.job cimport Job
from ..dispatch.streams cimport waits
from ..graph.graph cimport Graph
from ..lines cimport Line, remove_from
from .flights cimport Flight, TimedStream
from .hardware cimport HardwareQueues
from .horizon cimport Horizon
from .ledger cimport Ledger
from .producers cimport Follow, Producers, key_of

cdef long long LONG_LIVED
cdef double BUSY_AFTER, WIDE

@cython.final
cdef class Traffic:
    cdef Graph _graph
    cdef Ledger _ledger
    cdef Horizon _horizon
    cdef public HardwareQueues hardware
    cdef public Producers producers
    cdef public list busy
    cdef list _watched
    cdef public double progress_at, long_until
    cdef public long long long_owner

    @cython.locals(stream=TimedStream, until=double, waits_across=bint)
    cpdef add(self, Job job, Flight flight, TimedStream awaited, bint has_events)
    @cython.locals(stream=TimedStream)
    cpdef remove(self, Flight flight, double now)
    cpdef Line park_on(self, TimedStream stream, bint is_far)
    @cython.locals(lines=list, stream=TimedStream)
    cpdef review(self, double now)
    @cython.locals(stream=TimedStream)
    cpdef doubt(self, double now)
    @cython.locals(follow=Follow)
    cpdef Line follow(self, producers, double now)
    @cython.locals(stream=TimedStream)
    cpdef end_follow(self, Follow follow, double now)
    @cython.locals(follow=Follow, stream=TimedStream)
    cdef _find_stalls(self, double now)
