cimport cython

from ..._guard.adapters.numpy cimport numpy_address
from ..._guard.views cimport ArrayView
from ..memory.allocation cimport Allocation

cdef object ndarray

@cython.final
cdef class Placements:
    cdef list _allocations, _movable, _others
    cdef dict _with_streams
    cdef object _place, _what

    @cython.locals(allocation=Allocation, view=ArrayView)
    cdef dict producers(self)
    cdef ArrayView _view(self, array)

cdef _note(dict found, producer)
cdef _placement(ArrayView view)
cdef _quick_placement(array)
