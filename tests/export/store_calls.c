/* The store's inline calls as functions of a shared library, on the simulated flash that they are given. */
#include "packgrad_store.h"
#include "simulated_flash.h"

#define ON(chip) (&(const packgrad_flash){simulated_read, simulated_write, simulated_erase, chip})

int store_save(simulated_flash *chip) { return packgrad_store_save(ON(chip)); }
int store_load(simulated_flash *chip) { return packgrad_store_load(ON(chip)); }
int store_rescue(simulated_flash *chip, packgrad_writer write) { return packgrad_store_rescue(ON(chip), write, NULL); }

void restart(void) {
    packgrad_reset();
    memset(&packgrad_store_last, 0, sizeof packgrad_store_last);
}
