cimport cython

from .lines cimport Link
from .streams cimport Stream

@cython.final
cdef class Wait:
    cdef Stream stream
    cdef long long ticket
    cdef Wait next

cdef class Node:
    cdef public int kind, weight
    cdef public bint is_cooperative, released, finished
    cdef public long long priority, urgency, serial, ticket, unreleased, unfinished
    cdef public double queued_at
    cdef public object spans, after, tenant, failure, healed
    cdef public Stream stream
    cdef list blockers, successors
    cdef Link age, turn
    cdef Wait frontier

    cdef begin(self, int kind, spans)
    cdef follow(self, Node predecessor)
    @cython.locals(wait=Wait)
    cdef wait_on_device_for(self, Node predecessor)
    @cython.locals(wait=Wait)
    cdef _wait_for(self, Stream stream, long long ticket)
    @cython.locals(wait=Wait)
    cpdef list tickets_ahead(self)

@cython.locals(node=Node, joined=Node)
cpdef Node join(nodes)
