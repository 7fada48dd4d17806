cimport cython

from ..._describe.spans cimport Span
from ..._plan.dispatch.estimates cimport Estimate
from .base cimport Work
from .forecasts cimport Forecasts

cdef class Call(Work):
    cdef public object function, args, caller, kind, own_arrays, declared, on_revoke, place_in_line
    cdef public object part, _claim
    cdef public list held, undo

    @cython.locals(span=Span, sizes=list)
    cpdef Estimate estimate(self, Forecasts forecasts, part)
    cpdef let_go(self)
