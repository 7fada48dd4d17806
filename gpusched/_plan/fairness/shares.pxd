cimport cython

from ..lines cimport Line, Link
from .accounts cimport Account, Accounts
from .turns cimport Order

cdef double BREATHER, MOST_OWED
cdef long long MOST_RESTING
cdef object heappush

cdef class ShareLine(Line)

@cython.final
cdef class ShareTier:
    cdef public long long priority, waiting
    cdef public dict lines
    cdef public list heap
    cdef public double weight, clock, drift
    cdef public ShareLine keen

@cython.final
cdef class ShareLine(Line):
    cdef public ShareTier tier
    cdef public Account account
    cdef public double tag, flying_work, queued_work, active_at, busy_until
    cdef public bint is_new, is_waiting, is_in_heap
    cdef public long long flying
    cdef public Link rest

cdef class Shares(Order):
    cdef Accounts _accounts
    cdef bint _by_count
    cdef dict _tiers
    cdef list _priorities, _paused
    cdef Line _resting
    cdef long long _resting_count, _entries
    cdef public double now

    @cython.locals(tier=ShareTier, line=ShareLine)
    cpdef Link add(self, item, priority, Account account, bint at_front)
    @cython.locals(line=ShareLine)
    cpdef remove(self, Link link, bint served)
    @cython.locals(tier=ShareTier, heap=list, line=ShareLine, tag=double)
    cpdef best(self)
    cpdef bill(self, ShareLine line, double work)
    cpdef serve(self, Link link, double cost)
    @cython.locals(tier=ShareTier, line=ShareLine)
    cpdef charge(self, Account account, long long priority, double cost)
    cpdef settle(self, ShareLine line, double billed, double charged)
    @cython.locals(tier=ShareTier, line=ShareLine)
    cpdef double tag_of(self, Account account, priority)
    @cython.locals(tier=ShareTier, line=ShareLine)
    cpdef move_charge(self, Account payer, Account user, long long priority, double seconds)
    @cython.locals(tier=ShareTier)
    cdef _serve(self, ShareLine line, double work)
    cpdef pause(self, ShareLine line)
    @cython.locals(line=ShareLine)
    cpdef resume(self)
    @cython.locals(tier=ShareTier)
    cdef _start_waiting(self, ShareLine line)
    @cython.locals(tier=ShareTier, is_top=bint)
    cdef _stop_waiting(self, ShareLine line)
    cdef _entry(self, ShareLine line)
    @cython.locals(oldest=ShareLine, may_return=bint, in_debt=bint)
    cdef _rest(self, ShareLine line)
    cpdef forget_idle(self)
    cdef _end_rest(self, ShareLine line)
    @cython.locals(tier=ShareTier)
    cdef _drop(self, ShareLine line)
