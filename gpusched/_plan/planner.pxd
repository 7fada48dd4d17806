cimport cython

from .hazards cimport Hazards
from .node cimport Node
from .queue cimport Queue
from .spoils cimport Spoils
from .streams cimport Stream, Streams
from .window cimport Window

cdef int DEVICE, HOST, NO_OP

@cython.final
cdef class Planner:
    cdef public Hazards hazards
    cdef public Spoils spoils
    cdef public Queue queue
    cdef public Streams streams
    cdef public Window window
    cdef public long long serial
    cdef public list runnable, doomed, finished
    cdef list _cascade

    cpdef bint admit(self, Node node, spans, after)
    cpdef Node next(self, double now)
    cpdef hand_over(self, Node node, Stream stream, long long ticket, double now)
    cpdef complete(self, Node node, double now)
    cpdef kill(self, Node node)
    cpdef blame(self, Node node)
    cdef _die(self, Node node)
    cdef bint _is_doomed(self, Node node)
    cdef bint _may_skip_queue(self, Node node)
    cdef bint _finds_idle_stream(self, Node node)
    cdef _release(self, Node node)
    @cython.locals(successor=Node)
    cdef _release_one(self, Node node)
    cdef _count_down(self, Node node)
    @cython.locals(successor=Node)
    cdef _finish(self, Node node)
