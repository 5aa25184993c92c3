/* Keeps what the model has learned in two slots of flash, so that a power cut during a save leaves
 * the old state or the new. Everything is inline: firmware that does not call it pays nothing.
 *
 * A slot holds a blob, and then a seal: a sequence number and its complement. A save goes to the
 * slot that does not hold the newest state, and writes the seal last. Writing and erasing each move
 * bits one way only, so a seal that either has left unfinished no longer matches its complement. */
#ifndef PACKGRAD_STORE_H
#define PACKGRAD_STORE_H

#include "packgrad_model.h"
#include "packgrad_runtime/crc.h"

/* The bytes of every write. It must be a multiple of what the flash programs at once. */
#ifndef PACKGRAD_STORE_CHUNK
#define PACKGRAD_STORE_CHUNK 32
#endif
#if PACKGRAD_STORE_CHUNK < 8 || PACKGRAD_STORE_CHUNK % 8
#error "PACKGRAD_STORE_CHUNK must be a positive multiple of 8"
#endif

#define PACKGRAD_STORE_SEAL_AT \
    (((size_t)PACKGRAD_BLOB_BYTES + (PACKGRAD_STORE_CHUNK) - 1) / (PACKGRAD_STORE_CHUNK) * (PACKGRAD_STORE_CHUNK))
/* The least size of each slot. The two must not share a sector. */
#define PACKGRAD_STORE_SLOT_BYTES (PACKGRAD_STORE_SEAL_AT + (PACKGRAD_STORE_CHUNK))

enum { PACKGRAD_NOTHING_STORED = -1 };

/* Each function returns 0 once it has succeeded. `slot` is 0 or 1, and `offset` counts from its start. */
typedef struct {
    /* Any offset and count. A slot that cannot be read counts as damaged. */
    int (*read)(void *context, int slot, size_t offset, void *bytes, size_t count);
    /* One chunk at a multiple of its size, at most once after each erase. */
    int (*write)(void *context, int slot, size_t offset, const void *bytes, size_t count);
    int (*erase)(void *context, int slot);
    void *context;
} packgrad_flash;

/* Saves the present state, and reads it back to check it. */
static inline int packgrad_store_save(const packgrad_flash *flash);
/* Restores the newest whole state, or returns PACKGRAD_NOTHING_STORED. */
static inline int packgrad_store_load(const packgrad_flash *flash);

/* The rest of this file is private. */

typedef struct {
    const packgrad_flash *flash;
    int slot;
    size_t written;
    uint64_t chunk[(PACKGRAD_STORE_CHUNK) / 8]; /* drivers want whole words */
} packgrad_store_cursor;

static inline int packgrad_store_read(void *cursor, size_t offset, void *bytes, size_t count) {
    const packgrad_store_cursor *at = (const packgrad_store_cursor *)cursor;
    return at->flash->read(at->flash->context, at->slot, offset, bytes, count);
}

static inline int packgrad_store_append(void *cursor, const void *bytes, size_t count) {
    packgrad_store_cursor *at = (packgrad_store_cursor *)cursor;
    const size_t size = sizeof at->chunk;
    for (size_t i = 0; i < count; i++) {
        ((uint8_t *)at->chunk)[at->written++ % size] = ((const uint8_t *)bytes)[i];
        if (at->written % size) continue;
        if (at->flash->write(at->flash->context, at->slot, at->written - size, at->chunk, size)) return 1;
    }
    return 0;
}

static inline int packgrad_store_pad(packgrad_store_cursor *at) {
    const uint8_t blank = 0xFF;
    while (at->written % sizeof at->chunk)
        if (packgrad_store_append(at, &blank, 1)) return 1;
    return 0;
}

/* PACKGRAD_OK if the cursor's slot is sealed and its blob is whole. */
static inline int packgrad_store_check(packgrad_store_cursor *at, uint32_t *sequence) {
    uint32_t seal[2], crc = 0;
    if (packgrad_store_read(at, PACKGRAD_STORE_SEAL_AT, seal, sizeof seal)) return PACKGRAD_IO_FAILED;
    if (seal[0] != (uint32_t)~seal[1]) return PACKGRAD_NOTHING_STORED;
    for (size_t offset = 0; offset < PACKGRAD_BLOB_BYTES; offset += sizeof at->chunk) {
        const size_t left = PACKGRAD_BLOB_BYTES - offset;
        if (packgrad_store_read(at, offset, at->chunk, sizeof at->chunk)) return PACKGRAD_IO_FAILED;
        crc = pg_crc(crc, at->chunk, left < sizeof at->chunk ? left : sizeof at->chunk);
    }
    if (crc != PG_CRC_RESIDUE) return PACKGRAD_NOTHING_STORED;
    *sequence = seal[0];
    return PACKGRAD_OK;
}

/* Moves the cursor to the newest whole slot, if there is one. */
static inline int packgrad_store_find(packgrad_store_cursor *at, uint32_t *sequence) {
    uint32_t sequences[2] = {0, 0};
    int status[2];
    for (int slot = 0; slot < 2; slot++) {
        at->slot = slot;
        status[slot] = packgrad_store_check(at, &sequences[slot]);
    }
    /* The difference tells which is later even after the numbers have wrapped. */
    const int second_is_later = (uint32_t)(sequences[1] - sequences[0]) < UINT32_C(0x80000000);
    at->slot = status[0] != PACKGRAD_OK || (status[1] == PACKGRAD_OK && second_is_later);
    *sequence = sequences[at->slot];
    return status[at->slot] == PACKGRAD_NOTHING_STORED ? status[0] : status[at->slot];
}

static inline int packgrad_store_save(const packgrad_flash *flash) {
    packgrad_store_cursor at = {flash, 0, 0, {0}};
    uint32_t sequence;
    if (!flash || !flash->read || !flash->write || !flash->erase) return PACKGRAD_BAD_ARGUMENT;
    (void)packgrad_store_find(&at, &sequence); /* if neither slot is whole, either will do */
    const int slot = at.slot = !at.slot;
    const uint32_t seal[2] = {sequence + 1, ~(sequence + 1)};
    const int failed = flash->erase(flash->context, slot) || packgrad_save(packgrad_store_append, &at) ||
                       packgrad_store_pad(&at) || packgrad_store_append(&at, seal, sizeof seal) ||
                       packgrad_store_pad(&at) || packgrad_store_find(&at, &sequence);
    return failed || at.slot != slot || sequence != seal[0] ? PACKGRAD_IO_FAILED : PACKGRAD_OK;
}

static inline int packgrad_store_load(const packgrad_flash *flash) {
    packgrad_store_cursor at = {flash, 0, 0, {0}};
    uint32_t sequence;
    if (!flash || !flash->read) return PACKGRAD_BAD_ARGUMENT;
    const int status = packgrad_store_find(&at, &sequence);
    return status == PACKGRAD_OK ? packgrad_restore(packgrad_store_read, &at) : status;
}

#endif
