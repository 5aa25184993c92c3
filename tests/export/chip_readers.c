/* The readers of the docs, on models of their chips that stop the program where the chip would hang. */
#include <stdio.h>

#define PACKGRAD_STORE_CHUNK 512
#include "packgrad_store.h"
#include "simulated_flash.h"

static simulated_flash chip = {
    .size = SIMULATED_SLOT_BYTES, .chunk = 512, .blank = 0xFF, .cut = UNREADABLE, .power = -1};
static int faults;

/* ---- STM32: a torn word raises an NMI, and raises it again until its flag is cleared. ---- */

static int flags;
enum { FLASH_FLAG_ECCD = 1 };
#define __HAL_FLASH_GET_FLAG(flag) (flags & (flag))
#define __HAL_FLASH_CLEAR_FLAG(flag) (flags &= ~(flag))
#define Error_Handler abort
#define __DSB() (void)0
#define __ISB() (void)0
void NMI_Handler(void);

static void read_bus(void *to, const void *from, size_t count) {
    const size_t at = (size_t)((const uint8_t *)from - (const uint8_t *)chip.bytes);
    if (!simulated_read(&chip, (int)(at / SIMULATED_SLOT_BYTES), at % SIMULATED_SLOT_BYTES, to, count)) return;
    faults++;
    flags |= FLASH_FLAG_ECCD;
    NMI_Handler();
    assert(!flags);
}

#undef memcpy
#define memcpy read_bus
#define SLOT_ADDRESS(slot) (uintptr_t) chip.bytes[slot]
#define read_slot read_stm32
#include "stm32.h"
#undef memcpy
#undef SLOT_ADDRESS
#undef read_slot

/* ---- LPC55: only the ROM's calls can read erased and torn pages. ---- */

enum { kStatus_FLASH_Success };

static int FLASH_Read(void *config, uint32_t start, uint8_t *to, uint32_t count) {
    const int failed = simulated_read(config, start / SIMULATED_SLOT_BYTES, start % SIMULATED_SLOT_BYTES, to, count);
    faults += failed;
    return failed;
}

static int FLASH_VerifyErase(void *config, uint32_t start, uint32_t count) {
    const uint8_t *cells = (const uint8_t *)chip.cells + start;
    assert(config == &chip && start % 4 == 0 && count % 4 == 0 && start + count <= sizeof chip.cells);
    return memchr(cells, WRITTEN, count) || memchr(cells, TORN, count);
}

#define SLOT_ADDRESS(slot) ((slot)*SIMULATED_SLOT_BYTES)
#define read_slot read_lpc55
#include "lpc55.h"

int main(void) {
    const float x[PACKGRAD_INPUT_SIZE] = {1, 2}, target[PACKGRAD_OUTPUT_SIZE] = {1};
    float saved[PACKGRAD_OUTPUT_SIZE], loaded[PACKGRAD_OUTPUT_SIZE];
    for (int is_lpc55 = 0; is_lpc55 < 2; is_lpc55++) {
        const packgrad_flash flash = {is_lpc55 ? read_lpc55 : read_stm32, simulated_write, simulated_erase, &chip};
        chip.cannot_read_erased = is_lpc55;
        faults = 0;
        assert(!simulated_erase(&chip, 0) && !simulated_erase(&chip, 1));
        assert(packgrad_store_load(&flash) == PACKGRAD_NOTHING_STORED);
        for (int32_t power = 0; power < 2 * SIMULATED_SLOT_BYTES; power += 13) {
            assert(!packgrad_learn(x, target, 0.001f, NULL) && !packgrad_predict(x, saved));
            assert(packgrad_store_save(&flash) == PACKGRAD_OK && !packgrad_learn(x, target, 0.001f, NULL));
            chip.power = power;
            assert(packgrad_store_save(&flash) == PACKGRAD_IO_FAILED);
            chip.power = -1;
            packgrad_reset();
            assert(packgrad_store_load(&flash) == PACKGRAD_OK && !packgrad_predict(x, loaded));
            assert(!memcmp(saved, loaded, sizeof saved));
        }
        printf("%d\n", faults);
    }
    return 0;
}
