"""Limits shared by several modules. docs/reference/limits.md explains each value."""

MAX_BYTES = 2**31  # the default of every `max_bytes`
MAX_RANK = 254  # TensorFlow's limit; setup.py passes it to the extensions
