# options: no_gc=True,freelist=256
cimport cython

from ..._plan.fairness.accounts cimport Account
from ..engine.op cimport Op
from ..work.base cimport Work

@cython.final
cdef class Submission:
    cdef public object request, tenant, deadline, after, stream
    cdef public long long priority, staged_bytes
    cdef public double finish_by
    cdef public Account account
    cdef public Work work
    cdef public bint has_place
    cdef public Op op

    cpdef empty(self)

@cython.locals(submission=Submission)
cpdef Submission new_submission(long long priority, tenant)
