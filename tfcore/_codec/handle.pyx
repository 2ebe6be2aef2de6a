"""`ResourceHandle` and the handle list."""

__all__ = ["ResourceHandle", "decode_resource_handle_list", "encode_resource_handle_list"]

include "handle/canonical.pxi"
include "handle/field_cache.pxi"
include "handle/dtypes_and_shapes.pxi"
include "handle/resource_handle.pxi"
include "handle/lists.pxi"
