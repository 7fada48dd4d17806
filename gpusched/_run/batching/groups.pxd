cimport cython

from ..._plan.fairness.accounts cimport Account, Accounts
from ..._plan.fairness.shares cimport ShareLine, Shares
from ..._plan.lines cimport Link
from .request cimport Request

cdef double MEMORY, UNMEASURED

cdef class Group

@cython.final
cdef class Lane:
    cdef object __weakref__
    cdef readonly Shares ready
    cdef public long long flights
    cdef public double free_at, ended_at

    @cython.locals(line=ShareLine, cost=double)
    cpdef take_turn(self, Group group, double now)

@cython.final
cdef class Group:
    cdef readonly object key, columns, row_bytes, modes, part
    cdef readonly Lane lane
    cdef readonly Account only_tenant
    cdef readonly Link turn
    cdef readonly long long count
    cdef readonly double latency, seconds, used_at
    cdef public long long flights
    cdef public double due_at
    cdef public bint is_due, is_replayed
    cdef public object cancel_timer
    cdef Shares _waiting
    cdef object _sizes_seen
    cdef list _columns
    cdef long long _priority

    cpdef bint takes(self, Request request) except -1
    @cython.locals(account=Account, is_only=bint)
    cpdef add(self, Request request)
    cpdef remove(self, Request request, bint served)
    @cython.locals(request=Request)
    cpdef Request next(self)
    cpdef step_in(self)
    cpdef step_out(self)
    cpdef stop_timer(self)
    @cython.locals(most=double)
    cpdef learn(self, size, double latency, double seconds)
    cpdef double earliest_end(self, Account account, long long max_size, double now)

@cython.final
cdef class Groups:
    cdef Accounts _accounts
    cdef dict _by_key
    cdef object _lanes
    cdef Group _last
    cdef Py_ssize_t _sweep_at

    @cython.locals(group=Group)
    cpdef Group of(self, Request request)
