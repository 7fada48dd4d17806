cimport cython

from .fairness.accounts cimport Account
from .fairness.turns cimport Turns

@cython.final
cdef class Claims:
    cdef readonly Turns line
    cdef object _may_queue
    cdef dict _by_account, _in_line

@cython.final
cdef class Capacity:
    cdef readonly long long max_queued, queued, max_staged, staged, waiting
    cdef readonly object max_per_tenant
    cdef public bint evens_places
    cdef long long _arrivals
    cdef bint _staging_went_last
    cdef Claims _plain, _staging

    cpdef bint enter(self, Account account, long long nbytes)
    cpdef readmit(self, Account account)
    cpdef leave(self, Account account)
    cpdef free_staging(self, long long nbytes)
    cpdef bint may_queue(self, Account account)
    cdef bint _has_memory(self, long long nbytes)
    cdef _count(self, Account account, int change)
