cimport numpy as cnp


cpdef object pack_numbers(object leaves, cnp.dtype dtype, bint exact=*)
