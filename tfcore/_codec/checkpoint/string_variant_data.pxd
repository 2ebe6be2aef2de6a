from libc.stdint cimport uint32_t

from tfcore._codec.string_views cimport Strings
from tfcore._codec.string_list cimport StringList
from tfcore._codec.tensor cimport ResultClasses
from tfcore._codec.wire cimport Span


cdef int check_crc(uint32_t actual_crc, uint32_t stored_crc, str subject) except -1
cdef StringList read_strings(Span data, Entry entry, bint is_big_endian)
cdef uint32_t write_strings(Strings strings, BufferedWriter output) except? 0
cdef tuple read_variants(Span data, Entry entry, ResultClasses classes, object max_bytes)
cdef uint32_t write_variants(tuple variants, BufferedWriter output) except? 0
