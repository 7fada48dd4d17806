from .streams cimport Stream

cdef class Node:
    cdef public int kind, weight
    cdef public long long priority, urgency, serial, ticket, unreleased, unfinished
    cdef public double queued_at
    cdef public bint is_cooperative, released, finished, in_line
    cdef public object spans, after, tenant, failure, healed
    cdef public list blockers, successors, groups
    cdef public dict frontier
    cdef public Stream stream

    cpdef begin(self, int kind, spans)
    cpdef follow(self, Node predecessor)
    cpdef wait_on_device_for(self, Node predecessor)
    cdef _wait_for(self, Stream stream, long long ticket)
