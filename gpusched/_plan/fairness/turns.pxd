cimport cython

from ..lines cimport Line, Link
from .accounts cimport Account

@cython.final
cdef class Tier(Line):
    cdef object priority
    cdef dict lines

@cython.final
cdef class TenantLine(Line):
    cdef Tier tier
    cdef Link place
    cdef Account account

@cython.final
cdef class Turns:
    cdef dict _tiers
    cdef object _priorities
    cdef public object top
    cdef public long long count

    @cython.locals(tier=Tier, line=TenantLine)
    cpdef Link add(self, item, priority, Account account, bint at_front)
    @cython.locals(tier=Tier, line=TenantLine)
    cpdef remove(self, Link link, bint served)
    @cython.locals(tier=Tier, line=TenantLine)
    cpdef best(self)
