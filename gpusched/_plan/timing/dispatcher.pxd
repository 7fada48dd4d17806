cimport cython

from ..dispatch.dispatcher cimport Dispatcher
from ..dispatch.estimates cimport Estimate
from ..dispatch.job cimport Job
from ..dispatch.streams cimport Stream
from ..fairness.accounts cimport Account, Accounts
from ..graph.graph cimport Graph
from ..lines cimport Line
from .fairness cimport Fairness
from .flights cimport Flight
from .horizon cimport Horizon
from .ledger cimport Ledger
from .meter cimport Meter
from .parts cimport Part
from .pieces cimport commands_of
from .placement cimport Placement
from .producers cimport Follow
from .traffic cimport Traffic

cdef int HOST
cdef long long GO, SHARED, WAIT, YIELD
cdef double FOR_EVER, UNTIMED

cdef class TimedDispatcher(Dispatcher):
    cdef list _parts
    cdef Ledger _ledger
    cdef public Horizon horizon
    cdef public Meter meter
    cdef public object stalls
    cdef public Traffic traffic
    cdef Placement _placement
    cdef Fairness _fairness
    cdef bint _times_all, _is_passing
    cdef long long _started

    @cython.locals(part=Part, ahead=double, is_ready=bint, may_skip_queue=bint)
    cpdef bint admit(self, Job job, double now)
    cpdef enqueue(self, Job job)
    cpdef bint is_late(self, Job job, double now)
    cdef bint _is_late_behind(self, Job job, double queued_ahead, double now)
    cpdef double last_start(self, Job job)
    @cython.locals(part=Part, loans=cython.longlong, job=Job, may_have_lent=bint)
    cpdef Job next(self, double now)
    @cython.locals(job=Job, verdict=cython.longlong, is_neglected=bint)
    cdef Job _next_in(self, Part part, double now)
    @cython.locals(verdict=cython.longlong, estimate=Estimate)
    cdef long long _decide(self, Job job, Part part, double now)
    @cython.locals(seconds=double, index=cython.longlong, is_in_line=bint)
    cdef long long _find_room(self, Job job, Estimate estimate, Part part, double now)
    cdef _give_up(self, Job job, Part part)
    @cython.locals(estimate=Estimate)
    cpdef Stream choose_stream(self, Job job, double now)
    @cython.locals(part=Part)
    cpdef hand_over(self, Job job, Stream stream, long long ticket, double now)
    @cython.locals(part=Part, flight=Flight)
    cpdef Flight hand_over_piece(self, Job job, long long ticket, double now)
    cpdef Stream own_stream(self, long long handle, long long priority, long long index)
    @cython.locals(part=Part)
    cpdef start(self, Job job, double now)
    cpdef charge_function(self, Job job, double began, double ended, double working)
    cpdef complete_on_host(self, Job job, double now)
    cdef _open(self, double now)
    @cython.locals(flight=Flight, estimate=Estimate)
    cdef Flight _take_off(self, Job job, Part part, long long ticket, double now)
    cpdef complete(self, Job job, double now)
    @cython.locals(part=Part)
    cpdef land(self, Flight flight, double now)
    cpdef end_follow(self, Follow follow, double now)
    @cython.locals(part=Part)
    cpdef review(self, double now)
    cpdef kill(self, Job job)
    @cython.locals(part=Part)
    cpdef clear(self)
    @cython.locals(account=Account)
    cpdef Account first_in_turn(self, list accounts, long long priority)
    cpdef move_charge(self, Account payer, Account user, long long priority, double seconds)
    @cython.locals(part=Part)
    cdef Part _part_of(self, Job job)
    cdef _dequeue(self, Job job, Part part, bint served)
    cdef _unpark(self, Line parked, double now)
    @cython.locals(part=Part)
    cdef _wake(self, Job job, double now)

cdef bint _is_brief(Job job)

cdef bint _waits_only_for_staging(Job job)
