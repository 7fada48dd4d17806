cimport cython

from ..lines cimport remove_from
from .flights cimport Flight, TimedStream

cdef double FOR_EVER, WIDE

@cython.final
cdef class Ledger:
    cdef double[::1] _sizes, _room
    cdef public list heads
    cdef public double time, crowded_until
    cdef double _paid_until
    cdef bint _are_rates_current

    cpdef take_off(self, Flight flight, double now)
    @cython.locals(flights=list, head=Flight)
    cpdef land(self, Flight flight, double end)
    cpdef stall(self, TimedStream stream)
    @cython.locals(head=Flight)
    cpdef unstall(self, TimedStream stream, double now)
    cpdef double progress(self, Flight head, double now)
    @cython.locals(width=double, head=Flight)
    cpdef bint is_crowded(self, double now)
    @cython.locals(head=Flight)
    cpdef bint has_gaps(self)
    cpdef open(self, double now)
    cpdef double charge(self, double seconds, double now)
    @cython.locals(index=cython.longlong, head=Flight)
    cdef _enter(self, Flight flight)
    @cython.locals(until=double, head=Flight)
    cdef _divide_until(self, double end)
    @cython.locals(head=Flight, taken=double, width=double, part=Py_ssize_t)
    cdef _set_rates(self, double time)
