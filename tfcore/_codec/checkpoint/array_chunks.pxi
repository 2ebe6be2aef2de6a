"""Splits an array into views, so that any layout is read or written in constant memory."""


def split_array(array, max_bytes):
    """Yield consecutive views of at most `max_bytes` that cover `array` in row-major order."""
    if array.nbytes <= max_bytes:
        yield array
    elif rows_per_chunk := max_bytes // (array.nbytes // array.shape[0]):
        for start in range(0, array.shape[0], rows_per_chunk):
            yield array[start : start + rows_per_chunk]
    else:
        for row in range(array.shape[0]):
            yield from split_array(array[row], max_bytes)
