"""Writes one Example or SequenceExample, with the keys of each map in sorted order."""

cimport cython

from tfcore._codec.wire cimport (
    RELEASE_GIL_MIN_BYTES, allocate_bytes, check_filled, check_message_size, encode_text,
    get_entry_size, put_entry,
)

from tfcore.errors import InvalidArgumentError, add_context, make_element_error


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class ExampleWriter:
    """Measures the features of one record, and then writes the record.

    `unconverted` lists the `(name, value)` pairs that could not be borrowed directly. The caller
    converts each value to a tensor, or to None for a feature with no kind, and calls `add_feature`.
    """

    cdef readonly list unconverted
    cdef list features
    cdef Py_ssize_t features_size

    def __cinit__(self, values):
        if type(values) is not dict and not hasattr(values, "items"):
            raise TypeError(f"expected a mapping from names to values, got {type(values).__name__}")
        self.features, self.unconverted = [], []
        for name, value in values.items():
            feature = make_feature(name)
            try:
                if feature.try_borrow(value, False):
                    self.measure_and_append(feature)
                else:
                    self.unconverted.append((name, value))
            except (InvalidArgumentError, TypeError) as error:
                raise add_context(error, f"feature {name!r}") from None

    def add_feature(self, name, tensor):
        """Add a feature whose value has been converted to a tensor, or to None."""
        feature = make_feature(name)
        if tensor is not None and not feature.try_borrow(tensor, False):
            raise TypeError(f"tensor must have rank 0 or 1 and a writable dtype, got {tensor!r}")
        self.measure_and_append(feature)

    def write_example(self):
        """Return the serialized Example."""
        cdef Writer writer
        check_message_size(get_delimited_size(self.features_size))
        record = allocate_bytes(get_delimited_size(self.features_size), &writer)
        self.write_features(&writer)
        check_filled(&writer)
        return record

    def write_sequence_example(self, list columns not None):
        """Return the SequenceExample with this context. Each column must have been measured."""
        cdef FeatureColumn column
        cdef Py_ssize_t lists_size = 0, record_size
        cdef Writer writer
        columns = sorted(columns)
        for column in columns:
            lists_size += get_delimited_size(get_entry_size(column.key, column.feature_list_size))
        record_size = get_delimited_size(self.features_size) + get_delimited_size(lists_size)
        check_message_size(record_size)
        record = allocate_bytes(record_size, &writer)
        self.write_features(&writer)
        put_header(&writer, 2, lists_size)
        for column in columns:
            put_entry(&writer, 1, column.key, column.feature_list_size)
            column.write_feature_list(&writer)
        check_filled(&writer)
        return record

    cdef int measure_and_append(self, SingleFeature feature) except -1:
        cdef StringCache cache
        if unlikely(feature.first_rounded is not None):
            raise_integer_rounded(feature.first_rounded[0], feature.first_rounded[1])
        reset_cache(&cache, feature.count)
        if feature.count < RELEASE_GIL_MIN_BYTES // 8 or needs_gil(feature):
            feature.payload_size = measure_payload(feature, &cache, 0, feature.count)
        else:
            with nogil:
                feature.payload_size = measure_payload(feature, &cache, 0, feature.count)
        cdef Py_ssize_t feature_size = get_feature_size(feature.kind, feature.payload_size)
        self.features_size += get_delimited_size(get_entry_size(feature.key, feature_size))
        self.features.append(feature)
        return 0

    cdef int write_features(self, Writer* writer) except -1:
        """Write the Features message, which is field 1 of both Example and SequenceExample."""
        cdef SingleFeature feature
        cdef StringCache cache
        self.features.sort()
        put_header(writer, 1, self.features_size)
        for feature in tuple(self.features):
            put_entry(writer, 1, feature.key, get_feature_size(feature.kind, feature.payload_size))
            put_list_header(writer, feature.kind, feature.payload_size)
            reset_cache(&cache, feature.count)
            if feature.payload_size < RELEASE_GIL_MIN_BYTES or needs_gil(feature):
                put_payload(writer, feature, &cache, 0, feature.count, feature.payload_size)
            else:
                with nogil:
                    put_payload(writer, feature, &cache, 0, feature.count, feature.payload_size)
        return 0


@cython.final
@cython.no_gc
@cython.internal
cdef class SingleFeature(FeatureValues):
    cdef Py_ssize_t payload_size


cdef inline SingleFeature make_feature(object name):
    cdef SingleFeature feature = SingleFeature.__new__(SingleFeature)
    feature.key = encode_text(name, "a feature's name")
    return feature


cdef int raise_integer_rounded(Py_ssize_t index, double value) except -1:
    raise make_element_error(
        InvalidArgumentError, index,
        f"is integral, and float32 would change {int(value)} to {int(<float>value)}; "
        "specify the dtype in features: 'int64' preserves it, and 'float32' rounds it",
    )
