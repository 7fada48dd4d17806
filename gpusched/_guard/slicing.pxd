cimport cython

from .views cimport ArrayView

@cython.locals(length=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t)
cpdef ArrayView indexed(ArrayView view, key)
