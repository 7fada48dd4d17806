from ..fairness.accounts cimport Account
from ..graph.node cimport Node
from ..lines cimport Link

cdef int DEVICE

cdef class Job(Node):
    cdef public long long priority
    cdef public Account account
    cdef public double queued_at
    cdef public int weight
    cdef public bint is_cooperative
    cdef Link age, turn

    cdef init_job(self, spans, long long priority, Account account, double now)
