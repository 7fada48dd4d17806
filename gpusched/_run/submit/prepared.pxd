cimport cython

from ..work.program cimport Program
from ..work.runs cimport new_run
from .checking cimport Checker
from .placements cimport Placements
from .sections cimport Section, add_filled

@cython.final
cdef class PreparedBatch:
    cdef Py_ssize_t length
    cdef Checker _checker
    cdef Placements _placements
    cdef list _parts, _fixed
    cdef object _name, _memory

    cdef first_run(self, tuple values)
    @cython.locals(producers=dict, program=Program)
    cdef later_run(self, tuple values)
    @cython.locals(section=Section, program=Program)
    cdef Program _program(self, tuple values)
