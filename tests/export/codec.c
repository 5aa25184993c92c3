/* Counts the codes and values in which the device's codec differs from the scalar rules. */
#include <stdio.h>

/* What an export with a float sample would define. */
typedef float packgrad_reading;
enum { PG_PLAIN_READINGS = 1, PG_TURNED_READINGS = 0, PACKGRAD_INPUT_CHANNELS = 1, PACKGRAD_INPUT_SIZE = 1 };

#include "kernel.h"
#include "runtime/codec.h"

enum { SIZE = 1003 };

static uint32_t draws;
static float uniform(void) { return pg_noise(pg_absorb(1, draws++), 0); }

/* Anywhere, on a code, on a half, or where the noise tips it; and then a few last bits away. */
static float steps_near_a_change(const pg_tensor *t, uint32_t key, int32_t index) {
    const float fractions[] = {uniform(), 0.0f, 0.5f, pg_noise(key, index)};
    const int32_t code = pg_lowest_code(t) - 2 + (int32_t)(uniform() * (float)((1 << t->bits) + 4));
    return (float)code + fractions[index % 4] + (index % 3 ? 0.0f : (uniform() - 0.5f) * 0x1p-9f);
}

int main(void) {
    static uint8_t data[2 * SIZE];
    static float values[SIZE], decoded[SIZE];
    long wrong = 0, checked = 0;
    for (uint32_t round = 0; round < 6000; round++) {
        float scale;
        int32_t zero;
        const int bits = 2 + (int)(round % 9);
        const pg_tensor t = {data, &scale, uniform() < 0.5f ? &zero : NULL, SIZE, SIZE, bits, bits};
        const pg_encoding how = {
            .stochastic = uniform() < 0.7f, .steady = uniform() < 0.5f, .key = pg_absorb(2, round)};
        const float step = ldexpf(1.0f + uniform(), (int)(uniform() * 230) - 120);
        const pg_mapping mapping = {1.0f, step, {step, t.zero ? (int32_t)(uniform() * 600) - 300 : 0}, 0.0f};
        const int32_t cut = 1 + (int32_t)(uniform() * (SIZE - 2));
        for (int32_t i = 0; i < SIZE; i++)
            values[i] = (steps_near_a_change(&t, how.key, i) + (float)mapping.grid.zero) * step;
        pg_write_mapped(&t, cut, SIZE - cut, values + cut, &mapping, &how);
        pg_write_mapped(&t, 0, cut, values, &mapping, &how);
        pg_read_values(&t, 0, cut, 1.0f, 0, decoded);
        pg_read_values(&t, cut, SIZE - cut, 1.0f, 0, decoded + cut);
        for (int32_t i = 0; i < SIZE; i++, checked++) {
            const int32_t code = pg_code_for(&t, i, values[i], &mapping, &how);
            wrong += pg_read_code(&t, i) != code || decoded[i] != (float)(code + mapping.grid.zero) * step;
        }
    }
    printf("%ld of %ld\n", wrong, checked);
    return 0;
}
