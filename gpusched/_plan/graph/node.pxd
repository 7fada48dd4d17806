cimport cython

from ..lines cimport Link
from .waits cimport Wait, with_wait

cdef class Node:
    cdef public int kind
    cdef public bint is_held, is_pending, has_started, released, finished
    cdef public long long urgency, serial, ticket, unreleased, unfinished
    cdef public object spans, needs, after, failure, spoils, healed, stream
    cdef public list blockers, successors
    cdef Link place
    cdef Wait frontier

    cdef init_node(self, int kind, spans)
    cdef follow(self, Node predecessor)
    cpdef forget_edges(self)
    cpdef lift_hold(self)
    @cython.locals(wait=Wait)
    cdef wait_on_device_for(self, Node predecessor)
    @cython.locals(wait=Wait)
    cpdef list tickets_ahead(self)

@cython.locals(node=Node, joined=Node)
cpdef Node join(nodes)
