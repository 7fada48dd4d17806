cimport cython

from ..dispatch.estimates cimport Estimate
from ..dispatch.job cimport Job
from .flights cimport Flight
from .ledger cimport Ledger

cdef double LEAST, OVERRUN

@cython.final
cdef class Meter:
    cdef Ledger _ledger

    @cython.locals(estimate=Estimate)
    cpdef expect(self, Flight flight, double fraction, double now)
    @cython.locals(span=double)
    cpdef measure(self, Flight flight, double start, double end)
    cpdef charge(self, Flight flight, double now)
    cpdef double charge_function(self, Job job, double began, double ended, double working)
    @cython.locals(since=double, ran=double)
    cpdef total(self, Job job, Flight last)
    @cython.locals(price=double)
    cdef bint _attribute(self, Flight flight, double span)
    cdef _learn(self, Flight flight)
