"""Decodes the Event messages in TensorBoard's event files."""

include "events/floats.pxi"
include "events/scalar_columns.pxi"
include "events/histogram.pxi"
include "events/event_fields.pxi"
include "events/event_decoder.pxi"
