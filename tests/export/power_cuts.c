/* Saves to a simulated flash, and cuts its power at every byte of the erase and of the writes. */
#include <stdio.h>

#include "packgrad_store.h"

#define SLOT PACKGRAD_STORE_SLOT_BYTES
#define SIMULATED_SLOT_BYTES SLOT
#include "simulated_flash.h"

typedef struct {
    uint8_t bytes[PACKGRAD_BLOB_BYTES];
    size_t count;
} blob;

static simulated_flash chip = {.size = SLOT, .chunk = PACKGRAD_STORE_CHUNK, .power = -1};
static const packgrad_flash flash = {simulated_read, simulated_write, simulated_erase, &chip};
static blob states[4];
static int newest_has_decayed;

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

static int save(int state, int32_t bytes_until_cut) {
    assert(packgrad_restore(from_blob, &states[state]) == PACKGRAD_OK);
    chip.power = bytes_until_cut;
    const int status = packgrad_store_save(&flash);
    chip.power = -1;
    return status;
}

/* The state that the firmware has after a restart. State 0 is the exported one, and is never saved. */
static int restart(void) {
    blob now = {{0}, 0};
    packgrad_reset();
    const int status = packgrad_store_load(&flash), reads_can_fail = chip.cut == UNREADABLE || chip.cannot_read_erased;
    packgrad_save(to_blob, &now);
    int state = 0;
    while (memcmp(now.bytes, states[state].bytes, sizeof now.bytes)) assert(++state < 4);
    if (state == 0) assert(status == PACKGRAD_NOTHING_STORED || (reads_can_fail && status == PACKGRAD_IO_FAILED));
    else assert(status == PACKGRAD_OK || (reads_can_fail && newest_has_decayed && status == PACKGRAD_OLDER_STATE));
    return state;
}

static long cut_everywhere(int old) {
    const simulated_flash before = chip;
    int32_t bytes = 0;
    for (; save(3, bytes) != PACKGRAD_OK; bytes++, chip = before) {
        const int found = restart();
        assert(found == old || found == 3);
        /* A second cut must not lose what the first has left, and a whole save must still work. */
        assert(save(1, rand() % (int32_t)(SLOT + PACKGRAD_STORE_SEAL_AT)) == PACKGRAD_IO_FAILED);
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

int main(void) {
    const float x[PACKGRAD_INPUT_SIZE] = {1, 2}, target[PACKGRAD_OUTPUT_SIZE] = {1};
    long cuts = 0;
    for (int state = 0; state < 4; state++) {
        packgrad_save(to_blob, &states[state]);
        assert(packgrad_learn(x, target, 0.1f, NULL) == PACKGRAD_OK);
    }
    /* The last four are like the LPC55, which can read neither torn nor erased cells. */
    for (int variant = 0; variant < 4 * (KINDS_OF_CUT + 1); variant++) {
        chip.blank = variant & 1 ? 0x00 : 0xFF;
        chip.erases_backwards = variant & 2;
        chip.cannot_read_erased = variant / 4 == KINDS_OF_CUT;
        chip.cut = chip.cannot_read_erased ? UNREADABLE : variant / 4;
        newest_has_decayed = 0;
        assert(!simulated_erase(&chip, 0) && !simulated_erase(&chip, 1));
        assert(packgrad_store_load(&flash) == (chip.cannot_read_erased ? PACKGRAD_IO_FAILED : PACKGRAD_NOTHING_STORED));
        for (int state = 0; state < 3; state++) {
            assert(!state || save(state, -1) == PACKGRAD_OK);
            cuts += cut_everywhere(state);
        }
        /* The next number is 0, and then it is the first after the wrap. */
        const int newest = !memcmp(chip.bytes[1], states[2].bytes, PACKGRAD_BLOB_BYTES);
        for (uint32_t sequence = UINT32_MAX; sequence != 1; sequence++) {
            renumber(!newest, sequence - 1);
            renumber(newest, sequence);
            cuts += cut_everywhere(2);
        }
        /* If the newest slot decays, the older one is the state to protect. */
        chip.bytes[newest][PACKGRAD_BLOB_BYTES / 2] ^= 1;
        assert(restart() == 1);
        newest_has_decayed = 1;
        cuts += cut_everywhere(1);
    }
    chip.forgets_writes = 1;
    assert(save(3, -1) == PACKGRAD_IO_FAILED && restart() == 1);
    assert(packgrad_store_save(NULL) == PACKGRAD_BAD_ARGUMENT && packgrad_store_load(NULL) == PACKGRAD_BAD_ARGUMENT);
    printf("%ld %ld\n", cuts, (long)SLOT);
    return 0;
}
