"""Decodes `arrow.opaque` columns, whose bytes are in a format that only the producer defines."""

from tfcore._codec.string_views cimport StringBatch, Strings, init_batch

import numpy as np

from tfcore.errors import InvalidArgumentError


cdef object decode_little_endian_signed(bytes data):
    return int.from_bytes(data, "little", signed=True)


cdef object decode_little_endian_unsigned(bytes data):
    return int.from_bytes(data, "little")


cdef object decode_duckdb_bignum(bytes data):
    """Decode a 3-byte header and a big-endian magnitude. A negative value inverts every bit."""
    if len(data) < 4:
        raise InvalidArgumentError(f"a DuckDB BIGNUM must have at least 4 bytes, got {len(data)}")
    magnitude = int.from_bytes(data[3:], "big")
    return magnitude if data[0] & 0x80 else magnitude + 1 - (<object>1 << 8 * (len(data) - 3))


cdef dict DUCKDB_INTEGER_DECODERS = {
    "hugeint": decode_little_endian_signed,
    "uhugeint": decode_little_endian_unsigned,
    "bignum": decode_duckdb_bignum,
    "varint": decode_duckdb_bignum,  # the name of BIGNUM before DuckDB 1.4
}


cdef object read_opaque_integers(ArrowColumn column, list selections):
    """Return DuckDB's integers as an int64 array, or as a list if any is out of that range."""
    import json
    description = column.metadata.get(b"ARROW:extension:metadata", b"")
    try:
        fields = json.loads(description)
        decode = fields["vendor_name"] == "DuckDB" and DUCKDB_INTEGER_DECODERS[fields["type_name"]]
    except (KeyError, TypeError, ValueError):
        decode = None
    if not decode or not is_string_format(column.schema.format):
        raise TypeError(
            f"{EXPECTED_TYPES}, got the opaque type {description[:200].decode(errors='replace')}; "
            "cast it to a standard type"
        )
    cdef Strings strings = SelectedStrings(column, selections)
    cdef StringBatch batch
    cdef Py_ssize_t count, i
    integers = []
    init_batch(&batch, 0, strings.length)
    while batch.start < batch.stop:
        count = strings.fetch(&batch)
        for i in range(count):
            integers.append(decode((<const char*>batch.items[i].data)[:batch.items[i].size]))
        batch.start += count
    try:
        return np.array(integers, np.int64)
    except OverflowError:
        return integers
