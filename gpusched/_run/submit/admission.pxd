cimport cython

from ..._plan.capacity cimport Capacity
from ..._plan.fairness.accounts cimport Account
from ..aio.affinity cimport Affinity
from ..aio.waiters cimport Waiter
from ..engine.engine cimport Engine
from ..engine.op cimport Op
from ..handle cimport Launch, new_handle
from ..work.base cimport StagedWork, Work
from .compose cimport Composer
from .graphed cimport GraphedRequest
from .request cimport Prebuilt, launch_request
from .submission cimport Submission, new_submission

cdef int AWAITED, SUBMITTED
cdef object CallRequest, NeedsDestination, Replay, perf_counter

@cython.final
cdef class Admission:
    cdef Affinity _affinity
    cdef Engine _engine
    cdef Composer _composer
    cdef object _client, _new_waiter
    cdef readonly object may_be_cancelled, raise_if_cancelled

    @cython.locals(submission=Submission)
    cpdef Submission begin(
        self, kernel, tuple args, grid, block, total, shared, attrs, touches,
        priority, tenant, queue_timeout, finish_within, after, stream,
    )
    @cython.locals(submission=Submission)
    cpdef Submission begin_empty(self, priority, tenant, queue_timeout, finish_within, after, stream)
    @cython.locals(graphed=GraphedRequest)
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
