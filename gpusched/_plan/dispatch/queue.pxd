cimport cython

from ..fairness.turns cimport Turns
from ..graph.node cimport Node
from ..lines cimport Line
from .job cimport Job
from .window cimport Window

cdef long long OLD_SHARE

@cython.final
cdef class Queue:
    cdef Turns _turns
    cdef Line _by_age
    cdef long long _turns_since_oldest
    cdef public long long count

    cpdef add(self, Job job)
    cpdef remove(self, Job job, bint served)
    cpdef wake(self, Job job)
    cpdef long long top_urgency(self)
    @cython.locals(oldest=Job, job=Job)
    cpdef Job best(self, double now, Window window)
    @cython.locals(ancestor=Node)
    cdef _lend_urgency(self, Job job)
    cdef _step_in(self, Job job, bint first)
    cdef _step_out(self, Job job, bint served)
