cimport cython

from ..lines cimport Line
from .hazards cimport Hazards
from .node cimport Node
from .spoils cimport Spoils

cdef int DEVICE, HOST, NO_OP
cdef long long CROWD, FEW_DEAD

@cython.final
cdef class Graph:
    cdef readonly Hazards hazards
    cdef readonly Spoils spoils
    cdef readonly Line nodes
    cdef readonly long long count, serial
    cdef public list ready, runnable, doomed, finished
    cdef list _cascade
    cdef long long _deaths
    cdef bint _was_crowded

    cpdef add(self, Node node)
    cpdef hold_back(self, Node node)
    cpdef let_through(self, Node node)
    cpdef start(self, Node node)
    cpdef hand_over(self, Node node, stream, long long ticket)
    cpdef complete(self, Node node)
    cpdef fail(self, Node node, failure, spoils)
    cpdef kill(self, Node node)
    cpdef unlink(self, Node predecessor, Node node)
    @cython.locals(oldest=Node)
    cpdef long long oldest_serial(self)
    @cython.locals(predecessor=Node)
    cpdef blame(self, Node node)
    cpdef bint is_doomed(self, Node node)
    cpdef heal(self, Node node)
    cpdef bint tidy(self)
    @cython.locals(node=Node)
    cdef _rebuild(self)
    @cython.locals(predecessor=Node)
    cdef _link(self, Node node)
    cdef _make_ready(self, Node node)
    cdef _mark(self, Node node)
    cdef _release(self, Node node)
    @cython.locals(successor=Node)
    cdef _release_one(self, Node node)
    cdef _finish(self, Node node)
    @cython.locals(successor=Node)
    cdef _finish_one(self, Node node)
