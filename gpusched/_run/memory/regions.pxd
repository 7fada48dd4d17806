# options: no_gc=True,freelist=64
cimport cython

from ..._describe.spans cimport Span, address_t, new_span
from ..._guard.bound cimport HostArgument
from ..._guard.views cimport ArrayView
from .host_bytes cimport layout_of, without_repeats

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(object)

cdef bint IS_COMPILED
cdef int READ, READWRITE, WRITE
cdef Py_ssize_t ALIGNMENT, FEW_USES, INLINE_BYTES

@cython.final
cdef class HostUse:
    cdef readonly ArrayView view
    cdef readonly int access
    cdef readonly bint by_kernel, needs_mirror

    cpdef Span span(self)

@cython.locals(use=HostUse)
cpdef HostUse new_use(ArrayView view, int access, bint by_kernel, bint needs_mirror)
@cython.locals(host=HostArgument)
cpdef list kernel_uses(staged)

@cython.final
cdef class Region:
    cdef readonly tuple uses, sources, targets
    cdef readonly bint is_packed, has_mirror
    cdef readonly address_t start
    cdef readonly Py_ssize_t nbytes, rank, index, position

    cpdef Py_ssize_t offset_of(self, address_t address) noexcept

@cython.final
cdef class StagingPlan:
    cdef readonly tuple regions, inputs, outputs
    cdef dict _region_of
    cdef readonly bint is_small
    cdef readonly Py_ssize_t nbytes, staged_bytes, uploaded, downloaded
    cdef readonly Py_ssize_t mirrors, upload_end, download_start, mirrors_end

    cdef add(self, Region region)
    @cython.locals(region=Region, use=HostUse)
    cdef Region region_of(self, ArrayView view)
    cpdef int mirror_commands(self)

@cython.locals(
    plan=StagingPlan, regions=list, region=Region, index=Py_ssize_t, view=ArrayView, use=HostUse,
    access=cython.int,
)
cpdef StagingPlan plan_staging(list uses)
@cython.locals(use=HostUse, end=address_t, packed=dict, plain=list)
cdef list _group(list uses)
cdef bint _is_packed(HostUse use)
@cython.locals(region=Region, use=HostUse, first=HostUse, end=address_t)
cdef Region _region(list uses, bint is_packed)
cdef tuple _distinct(list views)
