"""Decodes the summary values of one run, whose records each contain one Event.

The plugin name determines how a tensor is interpreted. Some writers store it only with a tag's
first value, so a tensor without one inherits the first plugin that its tag had in the run.
"""

cimport cython
from libc.stdint cimport int32_t, uint32_t

from tfcore._codec.frames cimport RecordBatch
from tfcore._codec.tensor cimport ResultClasses
from tfcore._codec.wire cimport (
    DELIMITED, FIXED32, GrowableBuffer, Reader, Writer, as_limit, copy_to_bytes, decode_text,
    get_remaining, likely, make_reader, poll_signals, put_bytes, raise_decode_error,
    read_delimited, read_message, read_raw_bytes, read_tag, skip_field, unlikely,
)

from tfcore.errors import DecodeError
from tfcore.protos._interop import add_message_context

cdef enum:
    BYTES_PER_VALUE = 256  # The approximate memory of a returned value, excluding its data.

cdef tuple KIND_BY_PLUGIN = (
    "tensor", "scalar", "histogram", "image", "audio", "text", "hparams", "tensor"
)

cdef struct TagState:
    const char* name  # Owned by a key of `EventDecoder.tag_index_by_name`.
    Py_ssize_t name_size
    Py_ssize_t index
    Py_ssize_t predicted_next  # The index of the tag that followed this one last time.
    bint is_selected
    Plugin plugin  # The first plugin that a value of this tag had.
    int32_t series_index  # In the ScalarColumnBuilder; -1 until the tag has a point.


@cython.final
cdef class EventDecoder:
    """Decodes the records of one run, in order. `selected_tags=None` selects all tags.

    If `scalars` is given, scalars are appended to it instead of being returned. With
    `scalars_only`, values of other kinds are skipped.
    """

    cdef readonly str run_name
    cdef readonly Py_ssize_t row  # The last row that `decode` processed.
    cdef object selected_tags
    cdef ResultClasses result_classes
    cdef ScalarColumnBuilder scalars
    cdef bint scalars_only
    cdef Py_ssize_t max_values_per_record
    cdef GrowableBuffer tag_states
    cdef list tag_names
    cdef dict tag_index_by_name  # Keyed by the encoded name.
    cdef TagState* current_tag
    cdef GrowableBuffer merge_buffer
    cdef Py_ssize_t work

    def __cinit__(
        self, str run_name not None, selected_tags, ResultClasses result_classes not None,
        max_bytes, ScalarColumnBuilder scalars=None, bint scalars_only=False,
    ):
        self.run_name, self.selected_tags = run_name, selected_tags
        self.result_classes, self.scalars, self.scalars_only = result_classes, scalars, scalars_only
        self.max_values_per_record = max(as_limit(max_bytes) // BYTES_PER_VALUE, 1)
        self.tag_states, self.tag_names, self.tag_index_by_name = GrowableBuffer(), [], {}
        self.merge_buffer = GrowableBuffer()
        self.current_tag = self.get_or_add_tag(make_reader(b"", 0))
        if scalars is not None:
            scalars.add_marker(RUN_MARKER, 0)

    def decode(self, RecordBatch batch not None, Py_ssize_t start_row):
        """Decode from `start_row` to the first record that has values to return, and return them.

        Each value is (tag, step, wall_time, kind, is_tensor, data). `data` is a serialized
        TensorProto if `is_tensor`, a float for a scalar, and otherwise the kind's own serialized
        message. The list is empty at the end of the batch. A malformed record raises DecodeError
        and contributes no values.
        """
        cdef Py_ssize_t row, point_count = 0
        cdef list values = []
        try:
            for row in range(max(start_row, 0), batch.length):
                self.row = row
                point_count = 0 if self.scalars is None else self.scalars.point_count
                self.decode_record(
                    make_reader(batch.records[row].data, batch.records[row].size), values
                )
                if values:
                    break
        except DecodeError as error:
            if self.scalars is not None:
                self.scalars.point_count = point_count
            raise batch.add_location(self.row, add_message_context(error, "Event")) from None
        return values

    def get_tag_plugins(self):
        """Map each tag decoded so far, selected or not, to the id of its first plugin."""
        cdef TagState* tags = <TagState*>self.tag_states.data
        return {
            name: tags[index].plugin
            for index, name in enumerate(self.tag_names)
            if name or tags[index].plugin != NO_PLUGIN
        }

    def set_tag_plugins(self, plugins):
        """Restore the result of `get_tag_plugins`, to continue where another decoder stopped."""
        cdef bytes encoded
        for name, plugin in plugins.items():
            if not NO_PLUGIN <= plugin <= OTHER_PLUGIN:
                raise ValueError(f"unknown plugin id {plugin!r} for tag {name!r}")
            encoded = name.encode()
            self.current_tag = self.get_or_add_tag(make_reader(encoded, len(encoded)))
            self.current_tag.plugin = plugin

    cdef inline int __fastcall decode_record(self, Reader record, list values) except -1:
        cdef Event event
        cdef Reader message
        cdef SummaryValue value
        cdef double scalar
        cdef Py_ssize_t value_count = 0
        read_event(record, &event)
        if unlikely(event.oneof_field != SUMMARY_FIELD):
            return self.record_restart(event)
        while find_member_field(&event, 1 << 3 | DELIMITED):
            read_message(&event.body, &message)
            value_count += 1
            if unlikely(value_count > self.max_values_per_record):
                raise_decode_error(
                    0, "the record exceeds the maximum of {} values that max_bytes allows",
                    self.max_values_per_record,
                )
            self.read_value(&message, &value)
            if not self.current_tag.is_selected:
                continue
            if not try_read_scalar(&value, self.result_classes, &scalar):
                if not self.scalars_only:
                    self.append_non_scalar(event, value, values)
            elif self.scalars is not None:
                self.add_point(&event, scalar)
            else:
                self.append_value(event, "scalar", False, scalar, values)
        return 0

    cdef int record_restart(self, Event event) except -1:
        if self.scalars is None or not self.scalars.keep_latest:
            return 0
        if event.oneof_field == SESSION_LOG_FIELD and is_session_start(event):
            self.scalars.add_marker(RESTART_MARKER, event.step)
        return 0

    cdef inline int __fastcall add_point(self, const Event* event, double scalar) except -1:
        cdef TagState* tag = self.current_tag
        if unlikely(tag.series_index < 0):
            tag.series_index = self.scalars.add_series(self.run_name, self.tag_names[tag.index])
        return self.scalars.add_point(tag.series_index, event.step, event.wall_time, scalar)

    cdef int append_non_scalar(self, Event event, SummaryValue value, list values) except -1:
        if value.plugin == HPARAMS_PLUGIN:
            self.append_value(event, "hparams", False, copy_to_bytes(&value.plugin_content), values)
        elif value.oneof_field > OBSOLETE_HISTOGRAM_FIELD:
            kind = "tensor" if value.plugin == SCALARS_PLUGIN else KIND_BY_PLUGIN[value.plugin]
            self.append_value(
                event, kind, value.oneof_field == TENSOR_FIELD, copy_to_bytes(&value.body), values
            )
        return 0

    cdef int append_value(self, Event event, str kind, bint is_tensor, data, list values) except -1:
        tag_name = self.tag_names[self.current_tag.index]
        values.append((tag_name, event.step, event.wall_time, kind, is_tensor, data))
        return 0

    cdef inline int __fastcall read_value(self, Reader* r, SummaryValue* value) except -1:
        """Read a Summary.Value, and set `current_tag` to its tag."""
        cdef Reader name, node_name, previous_body
        cdef uint32_t tag
        poll_signals(&self.work, 64 + get_remaining(r))
        init_empty_reader(&name, r)
        init_empty_reader(&node_name, r)
        init_empty_reader(&value.plugin_content, r)
        value.oneof_field, value.plugin = 0, NO_PLUGIN
        while tag := read_tag(r):
            if tag == 1 << 3 | DELIMITED:
                read_delimited(r, &name)
            elif tag == SIMPLE_VALUE_FIELD << 3 | FIXED32:
                read_raw_bytes(r, 4, &value.body)
                value.oneof_field = SIMPLE_VALUE_FIELD
            elif tag == 9 << 3 | DELIMITED:
                read_metadata(r, value)
            elif tag == 7 << 3 | DELIMITED:
                read_delimited(r, &node_name)
            elif tag & 7 == DELIMITED and OBSOLETE_HISTOGRAM_FIELD <= tag >> 3 <= TENSOR_FIELD:
                if likely(value.oneof_field != tag >> 3):
                    read_message(r, &value.body)
                else:
                    previous_body = value.body
                    read_message(r, &value.body)
                    value.body = self.merge_messages(previous_body, value.body)
                value.oneof_field = tag >> 3
            else:
                skip_field(r, tag)
        if unlikely(not get_remaining(&name)):
            name = node_name
        self.set_current_tag(&name)
        if value.oneof_field == SIMPLE_VALUE_FIELD:
            value.plugin = SCALARS_PLUGIN
        elif value.oneof_field == IMAGE_FIELD:
            value.plugin = IMAGES_PLUGIN
        elif value.oneof_field == HISTO_FIELD:
            value.plugin = HISTOGRAMS_PLUGIN
        elif value.oneof_field == AUDIO_FIELD:
            value.plugin = AUDIO_PLUGIN
        if self.current_tag.plugin == NO_PLUGIN:
            self.current_tag.plugin = value.plugin
        elif value.plugin == NO_PLUGIN:
            value.plugin = self.current_tag.plugin
        return 0

    cdef Reader merge_messages(self, Reader first, Reader second) except *:
        """Concatenate two occurrences of a message field, which is equivalent to merging them."""
        cdef Writer w
        if first.pos != self.merge_buffer.data:
            self.merge_buffer.size = 0
            w = self.merge_buffer.extend(get_remaining(&first))
            put_bytes(&w, first.pos, get_remaining(&first))
        w = self.merge_buffer.extend(get_remaining(&second))
        put_bytes(&w, second.pos, get_remaining(&second))
        return make_reader(self.merge_buffer.data, self.merge_buffer.size)

    cdef inline int __fastcall set_current_tag(self, const Reader* name) except -1:
        """Look up a tag. Programs log tags in a fixed cycle, so try the predicted one first."""
        cdef TagState* tag = <TagState*>self.tag_states.data + self.current_tag.predicted_next
        cdef Py_ssize_t previous_index
        if unlikely(not is_equal_to(name, tag.name, tag.name_size)):
            # The predicted tag may be logged less often than the one after it.
            tag = <TagState*>self.tag_states.data + tag.predicted_next
            if not is_equal_to(name, tag.name, tag.name_size):
                previous_index = self.current_tag.index
                tag = self.get_or_add_tag(name[0])
                (<TagState*>self.tag_states.data)[previous_index].predicted_next = tag.index
        self.current_tag = tag
        return 0

    cdef TagState* get_or_add_tag(self, Reader name) except NULL:
        """Return a tag's state. Adding a tag invalidates all pointers except `current_tag`."""
        cdef bytes encoded = copy_to_bytes(&name)
        known_index = self.tag_index_by_name.get(encoded)
        if known_index is not None:
            return <TagState*>self.tag_states.data + <Py_ssize_t>known_index
        tag_name = decode_text(&name, "Summary.Value.tag")
        cdef bint is_selected = self.selected_tags is None or tag_name in self.selected_tags
        cdef Py_ssize_t index = len(self.tag_names)
        self.current_tag = <TagState*>self.tag_states.extend(sizeof(TagState)).pos
        self.current_tag[0] = TagState(encoded, len(encoded), index, 0, is_selected, NO_PLUGIN, -1)
        self.tag_index_by_name[encoded] = index
        self.tag_names.append(tag_name)
        return self.current_tag
