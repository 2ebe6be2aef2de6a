"""Reads the fields of an Event message and of the messages inside it.

    Event       wall_time 1, step 2, source_metadata 10, and a oneof of fields 3 to 9, which
                includes summary 5 and session_log 7
    SessionLog  status 1
    Summary     value 1, repeated
    Value       tag 1, node_name 7 (used if the tag is empty), metadata 9, and a oneof of
                simple_value 2, an obsolete histogram 3, image 4, histo 5, audio 6 and tensor 8
    Metadata    plugin_data 1, which is {plugin_name 1, content 2}

Fields may occur in any order. As in protobuf, the last member of a oneof is used, and repeated
occurrences of a message field are merged.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp

from tfcore._codec.tensor cimport (
    CONTENT, ElementType, ResultClasses, TensorReader, TensorScan, make_tensor_reader, scan_tensor,
)
from tfcore._codec.wire cimport (
    DELIMITED, FIXED64, VARINT, Reader, copy_to_bytes, find_field, get_remaining, likely,
    raise_decode_error, read_delimited, read_message, read_tag, read_varint, skip_field, unlikely,
)

import numpy as np

from tfcore.dtypes import DTYPE_INFO

cdef enum:  # Event field numbers.
    FIRST_ONEOF_FIELD = 3
    SUMMARY_FIELD = 5
    SESSION_LOG_FIELD = 7
    LAST_ONEOF_FIELD = 9
    SOURCE_METADATA_FIELD = 10

cdef enum:  # Value field numbers.
    SIMPLE_VALUE_FIELD = 2
    OBSOLETE_HISTOGRAM_FIELD = 3
    IMAGE_FIELD = 4
    HISTO_FIELD = 5
    AUDIO_FIELD = 6
    TENSOR_FIELD = 8

cdef enum:
    SESSION_STATUS_START = 1

cdef enum Plugin:
    NO_PLUGIN
    SCALARS_PLUGIN
    HISTOGRAMS_PLUGIN
    IMAGES_PLUGIN
    AUDIO_PLUGIN
    TEXT_PLUGIN
    HPARAMS_PLUGIN
    OTHER_PLUGIN

cdef dict PLUGIN_BY_NAME = {
    b"scalars": SCALARS_PLUGIN, b"histograms": HISTOGRAMS_PLUGIN, b"images": IMAGES_PLUGIN,
    b"audio": AUDIO_PLUGIN, b"text": TEXT_PLUGIN, b"hparams": HPARAMS_PLUGIN,
}

cdef struct Event:
    double wall_time
    int64_t step
    uint32_t oneof_field  # The field number of the oneof member that is set, or 0.
    Reader body  # The unread part of the member's current occurrence.
    Reader later_occurrences  # The Event's fields that contain the member's other occurrences.

cdef struct SummaryValue:
    uint32_t oneof_field  # The field number of the oneof member that is set, or 0.
    Reader body  # The member's bytes.
    Plugin plugin
    Reader plugin_content


cdef inline void __fastcall init_empty_reader(Reader* empty, const Reader* r) noexcept:
    # Assign each field: copying a struct that was just written stalls store forwarding.
    empty.pos = empty.end = r.pos
    empty.origin, empty.depth = r.origin, r.depth


cdef inline bint __fastcall is_equal_to(
    const Reader* r, const char* data, Py_ssize_t size
) noexcept:
    return get_remaining(r) == size and memcmp(r.pos, data, size) == 0


cdef inline int __fastcall read_event(Reader r, Event* event) except -1:
    cdef bint is_event = get_remaining(&r) == 0
    cdef uint64_t step = 0
    cdef uint32_t tag
    event.wall_time, event.oneof_field = 0, 0
    while tag := read_tag(&r):
        if tag == 1 << 3 | FIXED64:
            event.wall_time = read_double(&r)
        elif tag == 2 << 3 | VARINT:
            read_varint(&r, &step)
        elif tag & 7 != DELIMITED or not FIRST_ONEOF_FIELD <= tag >> 3 <= LAST_ONEOF_FIELD:
            skip_field(&r, tag)
            if tag != SOURCE_METADATA_FIELD << 3 | DELIMITED:
                continue
        elif likely(tag >> 3 != event.oneof_field):
            read_message(&r, &event.body)
            event.oneof_field = tag >> 3
            init_empty_reader(&event.later_occurrences, &r)
        else:
            skip_field(&r, tag)
            event.later_occurrences.end = r.pos
        is_event = True
    if unlikely(not is_event):
        raise_decode_error(0, "the record has no known field")
    event.step = <int64_t>step
    return 0


cdef inline bint __fastcall find_member_field(Event* event, uint32_t tag) except -1:
    """Advance `event.body` to the next field with `tag`, in any occurrence of the oneof member."""
    while not find_field(&event.body, tag):
        if not find_field(&event.later_occurrences, event.oneof_field << 3 | DELIMITED):
            return False
        read_message(&event.later_occurrences, &event.body)
    return True


cdef bint is_session_start(Event event) except -1:
    """Return whether an event whose oneof member is `session_log` has the status START."""
    cdef uint64_t status = 0
    while find_member_field(&event, 1 << 3 | VARINT):
        read_varint(&event.body, &status)
    return <uint32_t>status == SESSION_STATUS_START


cdef inline int __fastcall read_metadata(Reader* r, SummaryValue* value) except -1:
    cdef Reader metadata, plugin_data, name
    cdef uint32_t tag
    read_message(r, &metadata)
    while find_field(&metadata, 1 << 3 | DELIMITED):
        read_message(&metadata, &plugin_data)
        while tag := read_tag(&plugin_data):
            if tag == 1 << 3 | DELIMITED:
                read_delimited(&plugin_data, &name)
                if likely(is_equal_to(&name, b"scalars", 7)):
                    value.plugin = SCALARS_PLUGIN
                else:
                    value.plugin = get_plugin(name)
            elif tag == 2 << 3 | DELIMITED:
                read_delimited(&plugin_data, &value.plugin_content)
            else:
                skip_field(&plugin_data, tag)
    return 0


cdef Plugin get_plugin(Reader name) except *:
    if not get_remaining(&name):
        return NO_PLUGIN
    return PLUGIN_BY_NAME.get(copy_to_bytes(&name), OTHER_PLUGIN)


cdef inline bint __fastcall try_read_float_tensor(Reader r, double* result) except -1:
    """Read a rank-0 float32 or float64 TensorProto in canonical field order, or return False."""
    cdef uint64_t dtype  # 1 or 2. The typed field is 4 + dtype, and the item size is 4 * dtype.
    cdef Reader payload
    if read_tag(&r) != 1 << 3 | VARINT:
        return False
    read_varint(&r, &dtype)
    cdef uint32_t tag = read_tag(&r)
    if tag == 2 << 3 | DELIMITED:
        read_delimited(&r, &payload)
        tag = 0 if get_remaining(&payload) else read_tag(&r)
    cdef uint64_t field = tag >> 3 if tag & 7 == DELIMITED else 0
    if not 1 <= dtype <= 2 or not (field == CONTENT or field == CONTENT + dtype):
        return False
    read_delimited(&r, &payload)
    if get_remaining(&r) or <uint64_t>get_remaining(&payload) != 4 * dtype:
        return False
    result[0] = read_float(&payload) if dtype == 1 else read_double(&payload)
    return True


cdef object read_single_element(Reader r, ResultClasses result_classes):
    """Return the element of a TensorProto that has exactly one real element, or None."""
    cdef TensorScan scan
    cdef ElementType element = scan_tensor(&r, &scan)
    if scan.size != 1 or DTYPE_INFO[element.dtype].kind not in ("float", "int", "uint", "bool"):
        return None
    # The reader copies the value, so it needs no source object to keep alive.
    cdef TensorReader reader = make_tensor_reader(b"", result_classes, True, 1 << 20)
    tensor = reader.read(&r)
    reader.finish()
    return float(np.frombuffer(tensor.data, element.get_numpy_dtype())[0])


cdef inline bint __fastcall try_read_scalar(
    SummaryValue* value, ResultClasses result_classes, double* result
) except -1:
    """Store the value in `result` if it is a scalar, and return whether it is one."""
    if value.oneof_field == SIMPLE_VALUE_FIELD:
        result[0] = read_float(&value.body)
        return True
    if value.oneof_field != TENSOR_FIELD or value.plugin != SCALARS_PLUGIN:
        return False
    if likely(try_read_float_tensor(value.body, result)):
        return True
    element = read_single_element(value.body, result_classes)
    result[0] = 0 if element is None else element
    return element is not None
