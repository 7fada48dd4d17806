cimport cython

@cython.final
cdef class Account:
    cdef readonly object tenant, key
    cdef public long long users, queued, in_flight, done
    cdef public object part
    cdef public bint is_named
    cdef public double weight, work, device_time, queue_time, device_wait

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
