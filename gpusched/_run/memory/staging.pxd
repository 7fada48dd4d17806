# options: no_gc=True,freelist=64
cimport cython

from ..._describe.spans cimport address_t
from ..._guard.views cimport ArrayView
from .buffer cimport StagingBuffer, new_buffer
from .pool cimport Block, Pool
from .regions cimport Region, StagingPlan

cdef object COPY

@cython.final
cdef class HostStaging:
    cdef readonly StagingPlan plan
    cdef StagingBuffer _buffer
    cdef Pool _device
    cdef bint _is_joined
    cdef tuple _mirrors
    cdef object _snapshots
    cdef dict _taken

    @cython.locals(plan=StagingPlan, region=Region, mirror=Block)
    cpdef bint acquire(self, bint may_wait)
    @cython.locals(region=Region, view=ArrayView, position=Py_ssize_t)
    cpdef copy_in(self)
    cpdef drop_snapshots(self)
    @cython.locals(region=Region, offset=Py_ssize_t)
    cdef list _locate(self, ArrayView view)
    @cython.locals(region=Region, mirror=Block, index=Py_ssize_t, done=Py_ssize_t)
    cpdef list around(self, list commands)
    @cython.locals(plan=StagingPlan, mirror=Block, pinned=address_t, first=Py_ssize_t)
    cdef list _around_joined(self, list commands)
    @cython.locals(mirror=Block)
    cdef address_t _mirror_of(self, Region region)
    @cython.locals(region=Region, view=ArrayView, position=Py_ssize_t)
    cpdef copy_back(self)
    @cython.locals(mirror=Block)
    cpdef give_back(self)

cpdef list in_place(ArrayView view)
@cython.locals(staging=HostStaging)
cpdef HostStaging new_staging(StagingPlan plan, Pool pinned, Pool device)
