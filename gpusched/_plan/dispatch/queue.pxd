cimport cython

from ..fairness.turns cimport Order
from ..graph.node cimport Node
from ..lines cimport Line
from .job cimport Job

cdef long long LOAN_RATION, OLD_SHARE
cdef double OLD_AFTER

@cython.final
cdef class Queue:
    cdef Order _turns
    cdef Line _by_age
    cdef long long _turns_since_oldest, _may_walk
    cdef list _lenders
    cdef public long long count, loans

    cpdef add(self, Job job)
    cpdef remove(self, Job job, bint served)
    cpdef wake(self, Job job)
    cpdef long long top_urgency(self)
    cpdef park(self, Job job, Line line)
    cpdef line_of(self, Job job)
    @cython.locals(oldest=Job, is_ready=bint)
    cpdef Job overdue(self, double now)
    @cython.locals(job=Job)
    cpdef Job first(self)
    @cython.locals(job=Job)
    cpdef ration_loans(self)
    @cython.locals(ancestor=Node, queue=Queue, job_ahead=Job)
    cdef _lend_urgency(self, Job job)
    cdef _step_in(self, Job job, bint first)
    @cython.locals(parked=Line)
    cdef _step_out(self, Job job, bint served)
