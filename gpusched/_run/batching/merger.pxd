cimport cython

from ..._describe.spans cimport Span
from ..._plan.graph.hazards cimport Hazards
from ..._plan.graph.spoils cimport Spoils
from ..engine.engine cimport Engine
from ..submit.submission cimport Submission
from .batch cimport MergedBatch
from .flights cimport Flights
from .groups cimport Group, Groups, Lane
from .ledger cimport RequestLedger
from .request cimport Request

cdef long long MOST_FLIGHTS
cdef double BRIEF
cdef object perf_counter

@cython.final
cdef class Merger:
    cdef object __weakref__
    cdef readonly RequestLedger ledger
    cdef Engine _engine
    cdef Hazards _hazards
    cdef Spoils _spoils
    cdef Groups _groups
    cdef Flights _flights
    cdef object _name, _loop, _on_bug, _expiries
    cdef dict _stirred
    cdef list _opened_gates
    cdef long long _max_size, _half
    cdef double _max_wait
    cdef bint _is_visit_due, _was_alone

    @cython.locals(submission=Submission)
    cpdef admit(self, Request request)
    @cython.locals(span=Span)
    cdef bint _follows_work(self, Request request) except -1
    @cython.locals(group=Group, is_alone=bint, is_half=bint, is_now_or_never=bint)
    cdef _join(self, Request request, double now)
    @cython.locals(group=Group)
    cpdef drop(self, Request request, error, outcome)
    @cython.locals(is_brief=bint)
    cdef bint _is_worth_sending(self, Group group) except -1
    @cython.locals(is_due=bint)
    cdef _review(self, Group group)
    cdef _stir(self, Lane lane)
    @cython.locals(group=Group, now=double, requests=list, was_idle=bint)
    cdef _send_all(self, Lane lane, Request joining)
    @cython.locals(request=Request, requests=list)
    cdef list _take_rows(self, Group group, Request joining, double now)
    cdef _visit_soon(self)
