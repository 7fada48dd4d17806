cimport cython

from ..dispatch.job cimport Job
from ..graph.waits cimport Wait
from .flights cimport TimedStream
from .horizon cimport Horizon

cdef double MARGIN

cpdef double own_time(Job job)

@cython.locals(seconds=double, delay=double, wait=Wait, stream=TimedStream)
cpdef bint is_hopeless(Job job, Horizon horizon, double queued_ahead, double now)
