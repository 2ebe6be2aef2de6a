from libc.stdint cimport uint32_t


cdef uint32_t extend_crc(uint32_t crc, const void* data, Py_ssize_t size) noexcept nogil


cdef inline uint32_t mask_crc(uint32_t crc) noexcept nogil:
    """Return the masked CRC that files store, which stays robust for data that embeds CRCs."""
    return (crc >> 15 | crc << 17) + 0xA282EAD8U


cdef inline uint32_t compute_masked_crc(const void* data, Py_ssize_t size) noexcept nogil:
    return mask_crc(extend_crc(0, data, size))
