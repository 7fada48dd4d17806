cimport cython

from ..dispatch.estimates cimport Estimate
from ..dispatch.job cimport Job
from .flights cimport Pieces

cdef long long FIRST_PIECE, WHOLE

@cython.locals(pieces=Pieces)
cpdef long long commands_of(Job job)
@cython.locals(total=cython.longlong, steps=cython.longlong)
cpdef long long next_steps(Job job, Estimate estimate, double horizon)
