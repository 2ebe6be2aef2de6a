include "frames/record_batch.pxd"
include "frames/frame_format.pxd"
