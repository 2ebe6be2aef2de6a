"""The compiled codecs: one extension per format, built on a shared reader and a shared writer."""
