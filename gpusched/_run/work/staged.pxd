# options: no_gc=True
cimport cython

from ..memory.regions cimport StagingPlan
from ..memory.staging cimport HostStaging, new_staging
from .base cimport StagedWork

cdef class HostWork(StagedWork):
    cdef HostStaging staging
    cdef bint _is_filled

    cdef init_staging(self, StagingPlan plan, memory)
    @cython.locals(staging=HostStaging)
    cdef bint fill(self, bint may_wait)
    cpdef let_go(self)
