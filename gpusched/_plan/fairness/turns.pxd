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

cdef class Order:
    cdef public long long top, count

    cpdef Link add(self, item, priority, Account account, bint at_front)
    cpdef remove(self, Link link, bint served)
    cpdef best(self)

cdef class Turns(Order):
    cdef dict _tiers
    cdef object _priorities

    @cython.locals(tier=Tier, line=TenantLine)
    cpdef Link add(self, item, priority, Account account, bint at_front)
    @cython.locals(tier=Tier, line=TenantLine)
    cpdef remove(self, Link link, bint served)
    @cython.locals(tier=Tier, line=TenantLine)
    cpdef best(self)
    @cython.locals(line=TenantLine)
    cpdef promote(self, Link link)
