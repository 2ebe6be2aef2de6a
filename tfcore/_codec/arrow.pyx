"""Import and export through Arrow's C data interface."""

include "arrow/exporter.pxi"
include "arrow/fields.pxi"
include "arrow/nulls.pxi"
include "arrow/string_nodes.pxi"
include "arrow/importer.pxi"
include "arrow/flatten.pxi"
