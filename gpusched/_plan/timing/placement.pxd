cimport cython

from ..dispatch.estimates cimport Estimate
from ..dispatch.job cimport Job
from ..dispatch.streams cimport Level
from ..dispatch.window cimport Window
from ..graph.waits cimport Wait, with_wait
from ..lines cimport Line, Link
from .flights cimport Pieces, TimedStream
from .hardware cimport HardwareQueues
from .horizon cimport Horizon
from .parts cimport Part
from .pieces cimport commands_of, next_steps
from .producers cimport Follow, Producers
from .traffic cimport Traffic

cdef long long GO, MANY, PARK, PIECE, WAIT, YIELD
cdef double BUSY_AFTER, LONGEST_GUESS, WIDE

@cython.final
cdef class Placement:
    cdef Window _window
    cdef Horizon _horizon
    cdef Traffic _traffic
    cdef Producers _producers
    cdef HardwareQueues _hardware
    cdef list _busy
    cdef public long long steps
    cdef public bint is_brief, may_block
    cdef bint _is_opaque, _needs_idle_stream
    cdef public TimedStream stream, awaited
    cdef object _producer
    cdef public Line aside

    @cython.locals(pieces=Pieces)
    cpdef size_up(self, Job job, Estimate estimate, double now)
    cpdef resume(self, Job job)
    @cython.locals(other=TimedStream, wait=Wait)
    cpdef long long follow_predecessors(self, Job job, Level level, double now)
    @cython.locals(follow=Follow)
    cpdef long long follow_producers(self, Job job)
    cpdef long long count(self, Job job, Level level)
    @cython.locals(stream=TimedStream)
    cpdef long long wait_for_room(self, Job job, double now)
    @cython.locals(stream=TimedStream, idle=TimedStream, must_wait=bint, may_block=bint)
    cpdef long long choose(self, Job job, Part part, Level level, double now)
    @cython.locals(
        estimate=Estimate, best=TimedStream, stream=TimedStream, is_own=bint, is_lighter=bint,
        is_moving=bint,
    )
    cdef TimedStream _behind_its_like(self, Job job, Level level, double now)
    @cython.locals(estimate=Estimate)
    cdef bint _would_block_copies(self, Job job, TimedStream stream)
    @cython.locals(link=Link, other=Job, is_peer=bint)
    cdef bint _would_overtake(self, Job job, TimedStream stream)
    cdef long long _take_own(self, TimedStream stream, Job job, bint may_block, double now)
    cdef long long _avoid_blocking(self, Job job, double now)
    @cython.locals(best=TimedStream, stream=TimedStream)
    cdef TimedStream _behind_wide_work(self, Job job, Level level, double now)
    @cython.locals(idle=TimedStream)
    cdef TimedStream _idle(self, Job job, Part part, Level level)
    @cython.locals(
        best=TimedStream, lightest=cython.longlong, stream=TimedStream, load=cython.longlong,
        streams=list, is_moving=bint,
    )
    cdef TimedStream _lightest(self, Job job, Level level, bint may_block, bint may_be_long, double now)
    cdef bint _would_evict(self, Job job, TimedStream stream)
    @cython.locals(count=cython.longlong, stream=TimedStream)
    cdef long long _streams_of(self, account, Level level)
    cdef bint _is_open(self, TimedStream stream)
    cdef long long _park(self, TimedStream stream, bint is_far)
