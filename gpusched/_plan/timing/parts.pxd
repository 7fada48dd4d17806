cimport cython

from ..dispatch.queue cimport Queue
from ..dispatch.streams cimport Streams
from ..fairness.accounts cimport Accounts
from ..fairness.shares cimport Shares

@cython.final
cdef class Part:
    cdef public Shares shares
    cdef public Queue queue
    cdef public Streams streams
    cdef public long long spare
