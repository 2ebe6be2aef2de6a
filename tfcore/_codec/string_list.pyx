"""The string list: its encoder, its decoder and `StringList`."""

include "string_list/decoder.pxi"
include "string_list/from_python.pxi"
include "string_list/to_python.pxi"
include "string_list/encoder.pxi"
include "string_list/sequence.pxi"
