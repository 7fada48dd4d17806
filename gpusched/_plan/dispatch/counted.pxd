cimport cython

from ..fairness.turns cimport Order
from ..graph.graph cimport Graph
from .dispatcher cimport Dispatcher
from .job cimport Job
from .queue cimport Queue
from .streams cimport Stream, Streams

cdef class CountedDispatcher(Dispatcher):
    cdef public Queue queue
    cdef public Streams streams

    cpdef bint admit(self, Job job, double now)
    cpdef enqueue(self, Job job)
    @cython.locals(job=Job)
    cpdef Job next(self, double now)
    @cython.locals(stream=Stream)
    cpdef Stream choose_stream(self, Job job, double now)
    cpdef hand_over(self, Job job, Stream stream, long long ticket, double now)
    cpdef Stream own_stream(self, long long handle, long long priority, long long index)
    cpdef start(self, Job job, double now)
    cpdef complete(self, Job job, double now)
    cpdef kill(self, Job job)
    cpdef clear(self)
    cdef bint _gives_up(self, Job job, double now)
    cdef bint _may_skip_queue(self, Job job)
    cdef bint _finds_idle_stream(self, Job job)
