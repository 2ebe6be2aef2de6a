# A hash table of feature names, which also stores each feature's entry in the current tile's rows.
#
# Records are parsed one tile at a time: first each entry is looked up and its location stored, then
# each column reads its own entries. The tile is still in the L1 cache at that point, and the
# branches on a feature's kind and shape are predictable for any key order.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from tfcore._codec.wire cimport (
    MapValue, Reader, get_remaining, init_map_value, unaligned_uint64, unlikely, wrap_map_value,
)


cdef extern from *:
    """
    static const unsigned long long LOW_BYTES[9] = {
        0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF, ~0ULL
    };
    """
    const uint64_t[9] LOW_BYTES
    ctypedef unsigned long long uint128 "unsigned __int128"

cdef enum:
    TILE_ROWS = 16

cdef struct Key:
    const uint8_t* data
    size_t size
    uint64_t head, tail  # the first and last eight bytes; for a shorter key, both hold all of it

cdef struct EntryRef:
    const uint8_t* data
    uint32_t size
    bint is_entry  # whether this spans the entire map entry, whose value has several parts

cdef struct FeatureSlot:
    Key key
    FeatureSlot* predicted_next  # the feature that followed this one most recently
    FeatureSlot* next_in_tile  # linked list of the features in the current tile
    uint32_t row_mask  # one bit for each row of the tile that has this feature
    uint32_t id  # in order of insertion
    EntryRef[1] entry_refs  # one for each row of a tile, followed by the key's bytes

cdef struct FeatureTable:  # zero-initialized
    FeatureSlot** slots  # open addressing with linear probing
    size_t mask
    uint64_t[2] seeds
    FeatureSlot** by_id
    Py_ssize_t count
    FeatureSlot start  # the predecessor of each record's first entry
    FeatureSlot* previous  # the feature of the previous entry
    FeatureSlot* first_in_tile  # head of the list of the features in the current tile
    Py_ssize_t misprediction_count  # in the current tile
    int tile_rows
    bint is_extensible  # whether an unknown name is added instead of skipped
    bint is_lists  # whether the values are FeatureLists instead of Features

cdef void init_feature_table(
    FeatureTable* names, int tile_rows, bint is_extensible, bint is_lists
) noexcept nogil
cdef FeatureSlot* add_feature(
    FeatureTable* names, const Key* key, ParseState* state
) except NULL nogil
cdef str get_feature_name(const FeatureSlot* name)


cdef inline Key __fastcall make_padded_key(const Reader* r) noexcept nogil:
    """Return a Key. Eight bytes must be readable at `r.pos`, even if the key is shorter."""
    cdef size_t size = get_remaining(r), words = max(size, <size_t>8)
    cdef uint64_t mask = LOW_BYTES[8 + size - words]
    return Key(
        r.pos, size,
        (<const unaligned_uint64*>r.pos)[0] & mask,
        (<const unaligned_uint64*>(r.pos + words - 8))[0] & mask,
    )


cdef inline Key __fastcall make_key(const Reader* r) noexcept nogil:
    cdef uint64_t word = 0
    cdef Py_ssize_t i
    if get_remaining(r) >= 8:
        return make_padded_key(r)
    for i in range(get_remaining(r)):
        word |= <uint64_t>r.pos[i] << 8 * i
    return Key(r.pos, get_remaining(r), word, word)


cdef inline bint __fastcall is_same_key(const Key* a, const Key* b) noexcept nogil:
    cdef uint64_t difference = (a.head ^ b.head) | (a.tail ^ b.tail) | (a.size ^ b.size)
    cdef size_t position = 8
    if difference:
        return False
    while position + 8 < a.size:
        difference |= (
            (<const unaligned_uint64*>(a.data + position))[0]
            ^ (<const unaligned_uint64*>(b.data + position))[0]
        )
        position += 8
    return not difference


cdef inline uint64_t __fastcall mix_hash(uint64_t a, uint64_t b) noexcept nogil:
    cdef uint128 product = <uint128>a * b
    return <uint64_t>product ^ <uint64_t>(product >> 64)


cdef inline FeatureSlot** __fastcall find_slot(
    const FeatureTable* names, const Key* key
) noexcept nogil:
    """Return the slot that contains `key`, or the empty slot in which to insert it."""
    cdef uint64_t state = key.head ^ names.seeds[0]
    cdef size_t position = 8
    while position + 8 < key.size:
        state = mix_hash(
            state, (<const unaligned_uint64*>(key.data + position))[0] ^ names.seeds[1]
        )
        position += 8
    position = mix_hash(state, key.tail ^ (names.seeds[1] + key.size * names.seeds[0])) >> 16
    while names.slots[position & names.mask] and unlikely(
        not is_same_key(key, &names.slots[position & names.mask].key)
    ):
        position += 1
    return names.slots + (position & names.mask)


cdef inline EntryRef* __fastcall get_entry_refs(const FeatureSlot* name) noexcept nogil:
    return <EntryRef*>&name.entry_refs


cdef inline Reader __fastcall make_entry_reader(
    const EntryRef* entry_ref, const uint8_t* record
) noexcept nogil:
    return Reader(entry_ref.data, entry_ref.data + entry_ref.size, record, 3 - entry_ref.is_entry)


cdef inline MapValue __fastcall get_entry_value(
    const EntryRef* entry_ref, const uint8_t* record
) noexcept nogil:
    cdef Reader r = make_entry_reader(entry_ref, record)
    return init_map_value(r) if unlikely(entry_ref.is_entry) else wrap_map_value(r)
