cimport cython

from ..fairness.accounts cimport Account
from ..graph.graph cimport Graph
from .job cimport Job
from .streams cimport Stream
from .window cimport Window

cdef class Dispatcher:
    cdef Graph _graph
    cdef public Window window
    cdef public long long count, steps
    cdef public list late
    cdef public double forecast
    cdef public bint spares_events

    cpdef bint admit(self, Job job, double now)
    cpdef enqueue(self, Job job)
    cpdef Job next(self, double now)
    cpdef Stream choose_stream(self, Job job, double now)
    cpdef hand_over(self, Job job, Stream stream, long long ticket, double now)
    cpdef Stream own_stream(self, long long handle, long long priority, long long index)
    cpdef start(self, Job job, double now)
    cpdef complete(self, Job job, double now)
    cpdef charge_function(self, Job job, double began, double ended, double working)
    cpdef complete_on_host(self, Job job, double now)
    cpdef end_visit(self, long long finished_weight)
    cpdef review(self, double now)
    cpdef bint is_late(self, Job job, double now)
    cpdef double last_start(self, Job job)
    cpdef kill(self, Job job)
    cpdef clear(self)
    cpdef Account first_in_turn(self, list accounts, long long priority)
    cpdef move_charge(self, Account payer, Account user, long long priority, double seconds)
