/* The log's inline calls as functions of a shared library, in slot 1 of the simulated flash that they are given. */
#include "packgrad_lessons.h"
#include "simulated_flash.h"

#define FLASH(chip) (&(const packgrad_flash){simulated_read, simulated_write, simulated_erase, chip})
#define ON(chip) (&(const packgrad_lessons){FLASH(chip), 1, (size_t)(chip)->size})

int lessons_add(simulated_flash *chip, const packgrad_reading *x, int32_t label) {
    return packgrad_lessons_add(ON(chip), x, label);
}

int lessons_strike(simulated_flash *chip, uint32_t age) { return packgrad_lessons_strike(ON(chip), age); }
int lessons_erase(simulated_flash *chip) { return packgrad_lessons_erase(ON(chip)); }
int lessons_slot_bytes(int count) { return (int)PACKGRAD_LESSONS_SLOT_BYTES(count); }

int lessons_teach(simulated_flash *chip, packgrad_teacher teach, packgrad_lessons_counts *counts) {
#if PACKGRAD_INPUT_IN_ARENA
    packgrad_reading *x = packgrad_input();
#else
    packgrad_reading x[PACKGRAD_INPUT_SIZE];
#endif
    return packgrad_lessons_teach(ON(chip), teach, x, counts);
}
