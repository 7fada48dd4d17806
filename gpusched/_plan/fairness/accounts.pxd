cimport cython

@cython.final
cdef class Account:
    cdef readonly object tenant, key
    cdef public long long users, queued

@cython.final
cdef class Accounts:
    cdef readonly Account anonymous
    cdef dict _by_hash

    @cython.locals(account=Account)
    cpdef Account open(self, tenant)
    @cython.locals(alike=list)
    cpdef close(self, Account account)
    @cython.locals(account=Account)
    cdef Account _find(self, tenant)
