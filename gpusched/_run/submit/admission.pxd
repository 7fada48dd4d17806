cimport cython

from ..._plan.capacity cimport Capacity
from ..._plan.fairness.accounts cimport Account
from ..aio.affinity cimport Affinity
from ..aio.waiters cimport Waiter
from ..engine.engine cimport Engine
from ..engine.op cimport Op
from ..handle cimport Launch
from ..work.base cimport StagedWork, Work
from .compose cimport Composer
from .request cimport LaunchRequest
from .submission cimport Submission, new_submission

cdef int AWAITED, SUBMITTED
cdef object CallRequest, GraphedRequest, NeedsDestination, Prebuilt, Replay, perf_counter

@cython.final
cdef class Admission:
    cdef Affinity _affinity
    cdef Engine _engine
    cdef Composer _composer
    cdef object _client, _new_waiter
    cdef readonly object may_be_cancelled, raise_if_cancelled

    @cython.locals(submission=Submission, is_prebuilt=bint)
    cpdef Submission begin(
        self, LaunchRequest request, priority, tenant, queue_timeout, finish_within, after, stream
    )
    cpdef compose(self, Submission submission)
    @cython.locals(capacity=Capacity)
    cpdef bint take_place(self, Submission submission)
    cpdef bint reserve(self, Submission submission)
    @cython.locals(caller=Waiter)
    cpdef admit_awaited(self, Submission submission)
    @cython.locals(op=Op)
    cpdef result(self, Submission submission)
    cpdef admit_submitted(self, Submission submission)
    @cython.locals(graph=object)
    cpdef admit_now(self, Submission submission)
    @cython.locals(work=Work, op=Op, account=Account)
    cdef Op _admit(self, Submission submission, int audience, Waiter caller)
    @cython.locals(work=Work)
    cdef _follow_named_stream(self, Submission submission)
