cimport cython

from .lines cimport Line, Link

@cython.final
cdef class Tier(Line):
    cdef object priority
    cdef dict lanes

@cython.final
cdef class Lane(Line):
    cdef Tier tier
    cdef Link place
    cdef object tenant

@cython.final
cdef class Turns:
    cdef dict _tiers
    cdef object _priorities
    cdef public object top
    cdef public long long count

    @cython.locals(tier=Tier, lane=Lane)
    cpdef Link add(self, item, priority, tenant, bint at_front)
    @cython.locals(tier=Tier, lane=Lane)
    cpdef remove(self, Link link, bint served)
    @cython.locals(tier=Tier, lane=Lane)
    cpdef best(self)
