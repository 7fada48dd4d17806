cimport cython

from .lines cimport Line
from .node cimport Node
from .turns cimport Turns
from .window cimport Window

cdef long long OLD_SHARE

@cython.final
cdef class Queue:
    cdef Turns _turns
    cdef Line _by_age
    cdef long long _turns_since_oldest
    cdef public long long count

    cpdef add(self, Node node)
    cpdef remove(self, Node node, bint served)
    cpdef wake(self, Node node)
    cpdef long long top_urgency(self)
    @cython.locals(oldest=Node, node=Node)
    cpdef Node best(self, double now, Window window)
    @cython.locals(ancestor=Node)
    cdef _lend_urgency(self, Node node)
    cdef _step_in(self, Node node, bint first)
    cdef _step_out(self, Node node, bint served)
