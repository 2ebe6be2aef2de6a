"""Containers of strings, which the list and field writers read a batch at a time."""

include "string_views/strings.pxi"
include "string_views/fields.pxi"
include "string_views/offsets.pxi"
include "string_views/objects.pxi"
include "string_views/arrays.pxi"
