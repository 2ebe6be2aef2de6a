"""Serializes values and columns as Examples and SequenceExamples."""

include "example_writer/feature_writer.pxi"
include "example_writer/flatten_objects.pxi"
include "example_writer/example_batch_writer.pxi"
include "example_writer/single_example_writer.pxi"
