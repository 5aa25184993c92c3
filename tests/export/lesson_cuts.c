/* Cuts the power at every byte of every call that changes a log, on each kind of flash, and counts the cuts. */
#include <stdio.h>

#include "packgrad_lessons.h"
#define SIMULATED_SLOT_BYTES PACKGRAD_LESSONS_SLOT_BYTES(5)
#include "simulated_flash.h"

static simulated_flash chip;
static int is_off;

/* After a cut, a real device gets no further. */
static int write_chunk(void *context, int slot, size_t offset, const void *bytes, size_t count) {
    return is_off = is_off || simulated_write(context, slot, offset, bytes, count);
}

static int erase_slot(void *context, int slot) { return is_off = is_off || simulated_erase(context, slot); }

static const packgrad_flash flash = {simulated_read, write_chunk, erase_slot, &chip};
static const packgrad_lessons lessons = {&flash, 1, SIMULATED_SLOT_BYTES};

/* Lesson n is n and then readings that look like blank flash, of either kind. */
static packgrad_reading filling(int n) { return (packgrad_reading) - (n % 2); }

static int add(int n) {
    packgrad_reading x[PACKGRAD_INPUT_SIZE] = {(packgrad_reading)n};
    for (int i = 1; i < PACKGRAD_INPUT_SIZE; i++) x[i] = filling(n);
    return packgrad_lessons_add(&lessons, x, n % 2);
}

static long digits;

static int note(const packgrad_reading *x, int32_t label) {
    assert(label == x[0] % 2);
    for (int i = 1; i < PACKGRAD_INPUT_SIZE; i++) assert(x[i] == filling(x[0]));
    digits = 10 * digits + x[0];
    return 0;
}

/* The lessons that stand, as the digits of a number. */
static long standing(void) {
    packgrad_reading x[PACKGRAD_INPUT_SIZE];
    digits = 0;
    assert(packgrad_lessons_teach(&lessons, note, x, NULL) == PACKGRAD_OK);
    return digits;
}

static int call(char step) {
    if (step == 'e') return packgrad_lessons_erase(&lessons);
    return step == 's' ? packgrad_lessons_strike(&lessons, 1) : add(step - '0');
}

/* A cut that has changed no bit cannot be told from no write, by any program. */
static void forget_unseen_cut(void) {
    for (int32_t at = 0; at < chip.size; at += chip.chunk) {
        uint8_t *cells = chip.cells[1] + at;
        if (cells[0] == WRITTEN && cells[1] == ERASED && chip.bytes[1][at] == chip.blank) cells[0] = ERASED;
    }
}

static long cut_everywhere(char step, long old, long new) {
    const simulated_flash before = chip;
    for (int32_t power = 0;; power++) {
        chip = before;
        chip.power = power;
        const int status = call(step);
        chip.power = -1;
        is_off = 0;
        if (status == PACKGRAD_OK) return power;
        assert(status == PACKGRAD_IO_FAILED);
        forget_unseen_cut();
        const long found = standing();
        assert(found == old || found == new);
        assert(add(9) == PACKGRAD_OK && standing() == 10 * found + 9);
    }
}

int main(void) {
    const char steps[] = "123se";
    const long after[] = {0, 1, 12, 123, 13, 0};
    long cuts = 0;
    for (int kind = 0; kind < 2 * KINDS_OF_CUT; kind++) {
        memset(&chip, 0, sizeof chip);
        chip.size = SIMULATED_SLOT_BYTES;
        chip.chunk = PACKGRAD_STORE_CHUNK;
        chip.cut = kind / 2;
        chip.erases_backwards = kind % 2;
        chip.blank = kind % 3 == 1 ? 0 : 0xFF;
        memset(chip.bytes, chip.blank, sizeof chip.bytes);
        for (int i = 0; steps[i]; i++) {
            cuts += cut_everywhere(steps[i], after[i], after[i + 1]);
            assert(standing() == after[i + 1]);
        }
    }
    printf("%ld %d\n", cuts, (int)chip.size);
    return 0;
}
