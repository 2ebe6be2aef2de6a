include "checkpoint/buffered_writer.pxd"
include "checkpoint/sstable.pxd"
include "checkpoint/entries.pxd"
include "checkpoint/string_variant_data.pxd"
