from libc.stdint cimport int64_t

from tfcore._codec.frames cimport Record


cdef struct EntryScanner:  # zero-initialized
    FeatureTable features  # of an Example, or of a SequenceExample's context
    FeatureTable lists
    bint reads_lists  # whether the records are expected to be SequenceExamples
    bint has_seen_lists
    ParseState state
    int64_t first_row  # index of the tile's first record
    const FeatureSlot* current_feature  # the feature being read, or NULL; for error messages
    bint is_in_list  # whether `current_feature` is a feature list

cdef int scan_tile(EntryScanner* scanner, const Record* records, Py_ssize_t length) except -1 nogil
cdef int check_column_count(Py_ssize_t names, Py_ssize_t rows, Py_ssize_t size) except -1 nogil
cdef object add_feature_context(EntryScanner* scanner, object error, str message)
