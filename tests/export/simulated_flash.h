/* Two slots of flash that keep a driver's rules, lose power on any byte, and fail reads as real ones do.
 * The context of each function is a `simulated_flash`, which support/flash.py mirrors. */
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef SIMULATED_SLOT_BYTES
#define SIMULATED_SLOT_BYTES 1024
#endif

enum { ERASED, WRITTEN, TORN };
/* What a cut leaves: a byte untouched, a byte half done, or that and an error on reading it, as with ECC. */
enum { CLEAN, HALF_DONE, UNREADABLE, KINDS_OF_CUT };

typedef struct {
    uint8_t bytes[2][SIMULATED_SLOT_BYTES], cells[2][SIMULATED_SLOT_BYTES];
    int32_t size;  /* of a slot; going past it is a fault */
    int32_t chunk; /* of every write */
    int32_t blank, erases_backwards, cannot_read_erased, forgets_writes;
    int32_t cut, power; /* the bytes that may still change; negative for no limit */
    /* Reads are counted, and those from `first_bad_read` up to `end_of_bad_reads` fail or give noise. */
    int32_t reads, first_bad_read, end_of_bad_reads, hides_bad_reads;
} simulated_flash;

static inline int simulated_change(simulated_flash *chip, int slot, size_t at, uint8_t value, uint8_t cell) {
    uint8_t *byte = &chip->bytes[slot][at];
    if (chip->power == 0) {
        if (chip->cut != CLEAN) *byte ^= (*byte ^ value) & rand();
        if (chip->cut != CLEAN) chip->cells[slot][at] = chip->cut == UNREADABLE ? TORN : WRITTEN;
        return 1;
    }
    if (chip->power > 0) chip->power--;
    *byte = value;
    chip->cells[slot][at] = cell;
    return 0;
}

static inline int simulated_read(void *context, int slot, size_t offset, void *bytes, size_t count) {
    simulated_flash *chip = context;
    assert(offset + count <= (size_t)chip->size);
    const uint8_t *cells = chip->cells[slot] + offset;
    const int32_t number = chip->reads++;
    const int is_bad = number >= chip->first_bad_read && number < chip->end_of_bad_reads;
    const int fails = memchr(cells, TORN, count) || (chip->cannot_read_erased && memchr(cells, ERASED, count));
    if (is_bad || fails) memset(bytes, 0x5A, count);
    else memcpy(bytes, chip->bytes[slot] + offset, count);
    return fails || (is_bad && !chip->hides_bad_reads);
}

static inline int simulated_write(void *context, int slot, size_t offset, const void *bytes, size_t count) {
    simulated_flash *chip = context;
    assert(offset + count <= (size_t)chip->size);
    assert(count == (size_t)chip->chunk && offset % count == 0 && (uintptr_t)bytes % 8 == 0);
    for (size_t i = 0; i < count && !chip->forgets_writes; i++) {
        assert(chip->cells[slot][offset + i] == ERASED);
        if (simulated_change(chip, slot, offset + i, ((const uint8_t *)bytes)[i], WRITTEN)) return 1;
    }
    return 0;
}

static inline int simulated_erase(void *context, int slot) {
    simulated_flash *chip = context;
    for (int32_t i = 0; i < chip->size; i++) {
        const int32_t at = chip->erases_backwards ? chip->size - 1 - i : i;
        if (simulated_change(chip, slot, (size_t)at, (uint8_t)chip->blank, ERASED)) return 1;
    }
    return 0;
}
