cimport cython

from ..graph.graph cimport Graph
from .job cimport Job
from .queue cimport Queue
from .streams cimport Stream, Streams
from .window cimport Window

@cython.final
cdef class Dispatcher:
    cdef Graph _graph
    cdef readonly Queue queue
    cdef readonly Streams streams
    cdef readonly Window window

    cpdef bint admit(self, Job job)
    @cython.locals(window=Window, queue=Queue, ready=list, job=Job)
    cpdef Job next(self, double now)
    cpdef Stream choose_stream(self, Job job, double now)
    cpdef hand_over(self, Job job, Stream stream, long long ticket, double now)
    cpdef complete(self, Job job, double now)
    cpdef end_visit(self, long long finished_weight)
    cpdef kill(self, Job job)
    cdef bint _may_skip_queue(self, Job job)
    cdef bint _finds_idle_stream(self, Job job)
