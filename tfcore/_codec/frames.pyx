"""TFRecord framing: scanning, indexing and writing records."""

include "frames/record_batch.pxi"
include "frames/frame_format.pxi"
include "frames/frame_writer.pxi"
include "frames/permutation.pxi"
include "frames/record_offsets.pxi"
include "frames/record_index.pxi"
include "frames/scanner.pxi"
