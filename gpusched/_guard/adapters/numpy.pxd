cimport cython

from ..accepted cimport AcceptedDtypes
from ..pinned cimport PinnedRanges
from ..views cimport ArrayView, contiguous_view, use_in_place

cdef extern from *:
    """
    static inline size_t address_in_c(PyObject *array) {
      Py_buffer buffer;
      if (PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)) return (size_t)-1;
      size_t address = (size_t)buffer.buf;
      PyBuffer_Release(&buffer);
      return address;
    }
    """
    size_t address_in_c(object array) except? -1

cdef bint IS_COMPILED
cdef int READ

cpdef numpy_address(array)
@cython.locals(view=ArrayView)
cpdef ArrayView numpy_view(array)
@cython.locals(view=ArrayView)
cpdef ArrayView quick_view(array, AcceptedDtypes dtypes, int access, PinnedRanges pinned)
