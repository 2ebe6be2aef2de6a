"""UTF-8 validation and encoding without a Python object for each string."""

from cpython.unicode cimport PyUnicode_1BYTE_DATA, PyUnicode_DecodeUTF8, PyUnicode_New
from libc.stdint cimport uint16_t, uint32_t

from tfcore.errors import DecodeError, InvalidArgumentError

ctypedef fused unit_t:  # one code point, as str and NumPy store it
    uint8_t
    uint16_t
    uint32_t

# States of the validator's automaton. Each is a bit offset: TRANSITIONS[byte] holds the next state
# at that offset. INVALID is 0, so an undefined transition enters it and never leaves it.
cdef enum:
    INVALID = 0
    ACCEPT = 6
    NEED_1 = 12
    NEED_2 = 18
    NEED_3 = 24
    AFTER_E0 = 30
    AFTER_ED = 36
    AFTER_F0 = 42
    AFTER_F4 = 48

cdef uint64_t[256] TRANSITIONS


cdef void add_transition(int state, int low, int high, uint64_t next_state) noexcept:
    cdef int byte
    for byte in range(low, high + 1):
        TRANSITIONS[byte] |= next_state << state


add_transition(ACCEPT, 0x00, 0x7F, ACCEPT)
add_transition(ACCEPT, 0xC2, 0xDF, NEED_1)
add_transition(ACCEPT, 0xE0, 0xE0, AFTER_E0)
add_transition(ACCEPT, 0xE1, 0xEC, NEED_2)
add_transition(ACCEPT, 0xED, 0xED, AFTER_ED)
add_transition(ACCEPT, 0xEE, 0xEF, NEED_2)
add_transition(ACCEPT, 0xF0, 0xF0, AFTER_F0)
add_transition(ACCEPT, 0xF1, 0xF3, NEED_3)
add_transition(ACCEPT, 0xF4, 0xF4, AFTER_F4)
add_transition(NEED_1, 0x80, 0xBF, ACCEPT)
add_transition(NEED_2, 0x80, 0xBF, NEED_1)
add_transition(NEED_3, 0x80, 0xBF, NEED_2)
add_transition(AFTER_E0, 0xA0, 0xBF, NEED_1)  # no overlong form
add_transition(AFTER_ED, 0x80, 0x9F, NEED_1)  # no surrogate
add_transition(AFTER_F0, 0x90, 0xBF, NEED_2)  # no overlong form
add_transition(AFTER_F4, 0x80, 0x8F, NEED_2)  # nothing over U+10FFFF


cdef bint is_ascii(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    while size > 4096 and is_short_ascii(data, 4096):
        data += 4096
        size -= 4096
    return size <= 4096 and is_short_ascii(data, size)


cdef bint is_utf8(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t state = ACCEPT
    cdef Py_ssize_t i
    while size >= 64:
        if state & 63 != ACCEPT or not is_short_ascii(data, 64):
            for i in range(64):
                state = TRANSITIONS[data[i]] >> (state & 63)
        data += 64
        size -= 64
    for i in range(size):
        state = TRANSITIONS[data[i]] >> (state & 63)
    return state & 63 == ACCEPT


cdef inline Py_ssize_t measure_units(const unit_t* units, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = count, i, block
    cdef unit_t unit, extra_bytes, invalid = 0  # sums as narrow as the units vectorize best
    while count:
        extra_bytes, block = 0, min(count, 240 if unit_t is uint8_t else 16384)
        for i in range(block):
            unit = units[i]
            extra_bytes += unit >= 0x80
            if unit_t is not uint8_t:
                extra_bytes += unit >= 0x800
                invalid |= unit >> 11 == 0xD800 >> 11
            if unit_t is uint32_t:
                extra_bytes += unit >= 0x10000
                invalid |= unit > 0x10FFFF
        size += extra_bytes
        units += block
        count -= block
    return -1 if invalid else size


cdef Py_ssize_t get_utf8_size(const void* units, Py_ssize_t count, int width) noexcept nogil:
    """Return the encoded size of code points `width` bytes wide, or -1 if one has no encoding."""
    if width == 1:
        return measure_units(<const uint8_t*>units, count)
    if width == 2:
        return measure_units(<const uint16_t*>units, count)
    return measure_units(<const uint32_t*>units, count)


cdef inline uint32_t select_branchless(
    bint condition, uint32_t if_true, uint32_t if_false
) noexcept nogil:
    return if_false ^ (if_false ^ if_true) & -<uint32_t>condition


cdef inline bint __fastcall encode_units(
    uint8_t* out, Py_ssize_t size, const unit_t* units, Py_ssize_t count
) noexcept nogil:
    cdef uint32_t[64] words, lengths
    cdef uint32_t unit, word, tail, length
    cdef Py_ssize_t i, block
    if size == count:
        for i in range(count):
            out[i] = <uint8_t>units[i]
        return True
    while count:
        block = min(count, 64)
        # Real text mixes encoded widths unpredictably, so this loop is branchless and vectorizes.
        for i in range(block):
            unit = units[i]
            tail = 0x80 | unit & 0x3F
            word, length = select_branchless(unit >= 0x80, 0xC0 | unit >> 6 | tail << 8, unit), 1
            length += unit >= 0x80
            if unit_t is not uint8_t:
                tail = 0x80 | unit >> 6 & 0x3F | tail << 8
                word = select_branchless(unit >= 0x800, 0xE0 | unit >> 12 | tail << 8, word)
                length += unit >= 0x800
            if unit_t is uint32_t:
                tail = 0x80 | unit >> 12 & 0x3F | tail << 8
                word = select_branchless(unit >= 0x10000, 0xF0 | unit >> 18 | tail << 8, word)
                length += unit >= 0x10000
            words[i], lengths[i] = word, length
        for i in range(block):
            if size >= 4:
                (<unaligned_uint32*>out)[0] = words[i]
            elif lengths[i] <= size:
                copy_item(out, <const uint8_t*>&words[i], lengths[i])
            else:
                return False
            out += lengths[i]
            size -= lengths[i]
        units += block
        count -= block
    return size == 0


cdef bint encode_utf8(
    uint8_t* out, Py_ssize_t size, const void* units, Py_ssize_t count, int width
) noexcept nogil:
    """Encode code points into `size` bytes, and return whether they filled exactly that."""
    if width == 1:
        return encode_units(out, size, <const uint8_t*>units, count)
    if width == 2:
        return encode_units(out, size, <const uint16_t*>units, count)
    return encode_units(out, size, <const uint32_t*>units, count)


cdef inline str try_decode_ascii(const uint8_t* data, Py_ssize_t size):
    """Return bytes as a str, or None if they are not ASCII."""
    if not is_short_ascii(data, size):
        return None
    cdef str text = PyUnicode_New(size, 0x7F)
    copy_item(<uint8_t*>PyUnicode_1BYTE_DATA(text), data, size)
    # Check the copy, since another thread may have modified the input and an ASCII str must contain
    # only ASCII.
    return text if is_short_ascii(<uint8_t*>PyUnicode_1BYTE_DATA(text), size) else None


cdef str decode_text(const Reader* r, str field):
    """Return the value of a string field."""
    cdef str text = try_decode_ascii(r.pos, get_remaining(r))
    if text is not None:
        return text
    try:
        return PyUnicode_DecodeUTF8(<const char*>r.pos, get_remaining(r), NULL)
    except UnicodeDecodeError as error:
        raise DecodeError(f"{field} is not UTF-8", get_offset(r) + error.start) from None


cdef bytes encode_text(object text, str field):
    """Return the bytes for a string field."""
    if not isinstance(text, str):
        raise TypeError(f"{field} must be a str, got {type(text).__name__}")
    try:
        return (<str>text).encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{field} {text!r} contains a lone surrogate") from None
