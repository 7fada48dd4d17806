from ..fairness.accounts cimport Account
from ..graph.node cimport Node
from ..lines cimport Link
from .estimates cimport Estimate

cdef int DEVICE

cdef class Job(Node):
    cdef public long long priority
    cdef public Account account
    cdef public double queued_at, finish_by, queued_work, charged, device_wait
    cdef public int weight
    cdef public bint is_cooperative, is_divisible, is_eager
    cdef public Estimate estimate
    cdef public object producers, own_stream, queue, queued_in, billed_to, pieces, flight
    cdef Link age, turn, parking

    cdef init_job(self, spans, long long priority, Account account, double now)
