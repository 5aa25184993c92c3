/* Saves to a simulated flash, and cuts its power at every byte of the erase and of the writes. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "packgrad_store.h"

#define SLOT PACKGRAD_STORE_SLOT_BYTES

typedef struct {
    uint8_t bytes[2][SLOT];
    uint8_t written[2][SLOT], torn[2][SLOT];
} cells;
typedef struct {
    uint8_t bytes[PACKGRAD_BLOB_BYTES];
    size_t count;
} blob;

/* What a cut leaves: a byte untouched, a byte half done, or that and an error on reading it, as with ECC. */
enum { CLEAN, HALF_DONE, UNREADABLE, KINDS_OF_CUT };

static cells chip;
static long power = -1; /* the bytes that may still change; negative for no limit */
static int cut, erases_backwards, forgets_writes;
static uint8_t blank;
static blob states[4];

static int change(int slot, size_t at, uint8_t value) {
    uint8_t *byte = &chip.bytes[slot][at];
    if (power == 0) {
        if (cut != CLEAN) *byte ^= (*byte ^ value) & rand();
        chip.torn[slot][at] = cut == UNREADABLE;
        return 1;
    }
    power--;
    *byte = value;
    return 0;
}

static int read_chip(void *context, int slot, size_t offset, void *bytes, size_t count) {
    assert(context == &chip && offset + count <= SLOT);
    memcpy(bytes, chip.bytes[slot] + offset, count);
    return memchr(chip.torn[slot] + offset, 1, count) != NULL;
}

static int write_chip(void *context, int slot, size_t offset, const void *bytes, size_t count) {
    assert(context == &chip && offset + count <= SLOT);
    assert(count == PACKGRAD_STORE_CHUNK && offset % count == 0 && (uintptr_t)bytes % 8 == 0);
    for (size_t i = 0; i < count && !forgets_writes; i++) {
        assert(!chip.written[slot][offset + i]);
        chip.written[slot][offset + i] = 1;
        if (change(slot, offset + i, ((const uint8_t *)bytes)[i])) return 1;
    }
    return 0;
}

static int erase_chip(void *context, int slot) {
    assert(context == &chip);
    for (size_t i = 0; i < SLOT; i++) {
        const size_t at = erases_backwards ? SLOT - 1 - i : i;
        if (change(slot, at, blank)) return 1;
        chip.written[slot][at] = chip.torn[slot][at] = 0;
    }
    return 0;
}

static const packgrad_flash flash = {read_chip, write_chip, erase_chip, &chip};

static int to_blob(void *context, const void *bytes, size_t count) {
    blob *to = context;
    memcpy(to->bytes + to->count, bytes, count);
    to->count += count;
    return 0;
}

static int from_blob(void *context, size_t offset, void *bytes, size_t count) {
    memcpy(bytes, ((blob *)context)->bytes + offset, count);
    return 0;
}

static int save(int state, long bytes_until_cut) {
    assert(packgrad_restore(from_blob, &states[state]) == PACKGRAD_OK);
    power = bytes_until_cut;
    const int status = packgrad_store_save(&flash);
    power = -1;
    return status;
}

/* The state that the firmware has after a restart. State 0 is the exported one, and is never saved. */
static int restart(void) {
    blob now = {{0}, 0};
    assert(packgrad_restore(from_blob, &states[0]) == PACKGRAD_OK);
    const int status = packgrad_store_load(&flash);
    packgrad_save(to_blob, &now);
    int state = 0;
    while (memcmp(now.bytes, states[state].bytes, sizeof now.bytes)) assert(++state < 4);
    assert((status == PACKGRAD_OK) == (state != 0));
    return state;
}

static long cut_everywhere(int old) {
    const cells before = chip;
    long bytes = 0;
    for (; save(3, bytes) != PACKGRAD_OK; bytes++, chip = before) {
        const int found = restart();
        assert(found == old || found == 3);
        /* A second cut must not lose what the first has left, and a whole save must still work. */
        assert(save(1, (long)(rand() % (SLOT + PACKGRAD_STORE_SEAL_AT))) == PACKGRAD_IO_FAILED);
        assert(restart() == found);
        assert(save(1, -1) == PACKGRAD_OK && restart() == 1);
    }
    assert(restart() == 3);
    chip = before;
    return bytes;
}

static void renumber(int slot, uint32_t sequence) {
    const uint32_t seal[] = {sequence, ~sequence};
    memcpy(chip.bytes[slot] + PACKGRAD_STORE_SEAL_AT, seal, sizeof seal);
}

static void start_blank(void) { assert(!erase_chip(&chip, 0) && !erase_chip(&chip, 1)); }

int main(void) {
    const float x[PACKGRAD_INPUT_SIZE] = {1, 2}, target[PACKGRAD_OUTPUT_SIZE] = {1};
    long cuts = 0;
    for (int state = 0; state < 4; state++) {
        packgrad_save(to_blob, &states[state]);
        assert(packgrad_learn(x, target, 0.1f, NULL) == PACKGRAD_OK);
    }
    for (int variant = 0; variant < 4 * KINDS_OF_CUT; variant++) {
        blank = variant & 1 ? 0x00 : 0xFF;
        erases_backwards = variant & 2;
        cut = variant / 4;
        start_blank();
        assert(packgrad_store_load(&flash) == PACKGRAD_NOTHING_STORED);
        for (int state = 0; state < 3; state++) {
            assert(!state || save(state, -1) == PACKGRAD_OK);
            cuts += cut_everywhere(state);
        }
        /* The next number is 0, and then it is the first after the wrap. */
        for (uint32_t newest = UINT32_MAX; newest != 1; newest++) {
            renumber(0, newest - 1);
            renumber(1, newest);
            cuts += cut_everywhere(2);
        }
        /* If the newest slot decays, the older one is the state to protect. */
        chip.bytes[1][PACKGRAD_BLOB_BYTES / 2] ^= 1;
        assert(restart() == 1);
        cuts += cut_everywhere(1);
    }
    forgets_writes = 1;
    assert(save(3, -1) == PACKGRAD_IO_FAILED && restart() == 1);
    assert(packgrad_store_save(NULL) == PACKGRAD_BAD_ARGUMENT && packgrad_store_load(NULL) == PACKGRAD_BAD_ARGUMENT);
    printf("%ld %ld\n", cuts, (long)SLOT);
    return 0;
}
