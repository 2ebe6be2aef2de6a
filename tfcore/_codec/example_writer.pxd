include "example_writer/feature_writer.pxd"
include "example_writer/example_batch_writer.pxd"
