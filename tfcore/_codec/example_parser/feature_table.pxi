"""Inserts features into the table that feature_table.pxd defines."""

from libc.string cimport memcpy, memset

from tfcore._codec.wire cimport consume_budget

import os

cdef enum:
    SLOTS_PER_NAME = 16  # minimum; each collision costs a mispredicted branch

# Random seeds prevent a crafted file from making all of its names collide.
cdef uint64_t[2] SEEDS = [int.from_bytes(os.urandom(8), "little") for _ in range(2)]
cdef FeatureSlot* EMPTY_SLOT = NULL
cdef FeatureSlot NO_PREDICTION  # the initial prediction, which matches no key
NO_PREDICTION.key = Key(NULL, -1, 0, 0)


cdef void init_feature_table(
    FeatureTable* names, int tile_rows, bint is_extensible, bint is_lists
) noexcept nogil:
    names.slots, names.seeds[0], names.seeds[1] = &EMPTY_SLOT, SEEDS[0], SEEDS[1]
    names.start.predicted_next = &NO_PREDICTION
    names.tile_rows, names.is_extensible, names.is_lists = tile_rows, is_extensible, is_lists


cdef FeatureSlot* add_feature(
    FeatureTable* names, const Key* key, ParseState* state
) except NULL nogil:
    """Return the table's feature with `key`, inserting it if necessary."""
    cdef FeatureSlot* name = find_slot(names, key)[0]
    if name:
        return name
    cdef size_t size = sizeof(FeatureSlot) + (names.tile_rows - 1) * sizeof(EntryRef)
    consume_budget(&state.budget, 1, size + key.size + SLOTS_PER_NAME * sizeof(FeatureSlot*), 0)
    if <size_t>names.count == (names.mask + 1) // SLOTS_PER_NAME:
        grow_table(names, state)
    name = <FeatureSlot*>arena_alloc(&state.arena, size + key.size)
    name.key = Key(<uint8_t*>name + size, key.size, key.head, key.tail)
    memcpy(<uint8_t*>name + size, key.data, key.size)
    name.predicted_next, name.row_mask, name.id = &NO_PREDICTION, 0, names.count
    find_slot(names, key)[0] = names.by_id[names.count] = name
    names.count += 1
    return name


cdef int grow_table(FeatureTable* names, ParseState* state) except -1 nogil:
    cdef size_t capacity = max(names.count * (8 if names.count < 64 else 2), 8)
    cdef size_t slots = SLOTS_PER_NAME * capacity
    cdef FeatureSlot** by_id = <FeatureSlot**>arena_alloc(
        &state.arena, (capacity + slots) * sizeof(FeatureSlot*)
    )
    cdef Py_ssize_t i
    names.slots, names.mask = by_id + capacity, slots - 1
    memset(names.slots, 0, slots * sizeof(FeatureSlot*))
    for i in range(names.count):
        by_id[i] = names.by_id[i]
        find_slot(names, &by_id[i].key)[0] = by_id[i]
    names.by_id = by_id
    return 0


cdef str get_feature_name(const FeatureSlot* name):
    return (<const char*>name.key.data)[:name.key.size].decode()
