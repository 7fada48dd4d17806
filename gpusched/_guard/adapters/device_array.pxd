from ..._describe.spans cimport Span, new_span
from ..accepted cimport AcceptedDtypes

cpdef Span own_span(array, AcceptedDtypes dtypes, int access, place)
