cimport cython

from ..dispatch.estimates cimport Estimate
from ..dispatch.job cimport Job
from .flights cimport Flight, Pieces
from .ledger cimport Ledger

cdef double LEAST, OVERRUN
cdef long long MANY

@cython.final
cdef class Meter:
    cdef Ledger _ledger

    @cython.locals(estimate=Estimate)
    cpdef expect(self, Flight flight, double fraction, double now)
    @cython.locals(span=double)
    cpdef measure(self, Flight flight, double start, double end)
    cpdef charge(self, Flight flight, double now)
    cpdef double charge_function(self, Job job, double began, double ended, double working)
    @cython.locals(since=double, ran=double, charged=double, pieces=Pieces)
    cpdef total(self, Job job, Flight last)
    @cython.locals(price=double)
    cdef bint _attribute(self, Flight flight, double span)
    @cython.locals(pieces=Pieces)
    cdef _learn(self, Flight flight)
