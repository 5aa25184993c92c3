/* What a stream does to the columns that it keeps. All operands come as they are stored. */
#ifndef PACKGRAD_KERNELS_COLUMNS_H
#define PACKGRAD_KERNELS_COLUMNS_H

#include "../kernel.h"

#define PG_SPLICED 3

/* Of each line of an operand, which has `pitch` bytes: `count` of them, from `first` on. */
typedef struct {
    int32_t pitch, first, count;
} pg_cutting;

typedef struct {
    pg_cutting cuttings[PG_SPLICED];
    int32_t lines, pitch; /* of the result */
} pg_splicing;

PG_INLINE void pg_copy_word(uint8_t *to, const uint8_t *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    memcpy(to, &word, sizeof word);
}

/* `to` may overlap `from` from below. A small C library's memmove would go byte by byte. */
PG_INLINE void pg_copy_down(uint8_t *to, const uint8_t *from, int32_t count) {
    for (const uint8_t *end = from + (count & ~15); from != end; to += 16, from += 16) {
        pg_copy_word(to, from), pg_copy_word(to + 4, from + 4);
        pg_copy_word(to + 8, from + 8), pg_copy_word(to + 12, from + 12);
    }
    if (count & 8) pg_copy_word(to, from), pg_copy_word(to + 4, from + 4), to += 8, from += 8;
    if (count & 4) pg_copy_word(to, from), to += 4, from += 4;
    for (count &= 3; count; count--) *to++ = *from++;
}

/* (parts...): their cuttings side by side. A part may be the target, if its columns move down. */
static inline int pg_splice(pg_call *call, const pg_splicing *splicing) {
    const int32_t pitch = splicing->pitch, lines = splicing->lines;
    for (int32_t index = 0, done = 0; index < call->operand_count; index++) {
        const pg_cutting cutting = splicing->cuttings[index];
        const uint8_t *from = (const uint8_t *)call->operands[index].values + cutting.first;
        uint8_t *to = (uint8_t *)call->out + done;
        for (int32_t line = 0; line < lines; line++)
            pg_copy_down(to + line * pitch, from + line * cutting.pitch, cutting.count);
        done += cutting.count;
    }
    return PG_OK;
}

typedef struct {
    float depth;
} pg_depth;

/* (peaks): a column whose every element lies `depth` below the largest. */
static inline int pg_find_floor(pg_call *call, const pg_depth *below) {
    const float *peaks = call->operands[0].values;
    float largest = peaks[0];
    for (int32_t i = 1; i < call->operands[0].size; i++) largest = peaks[i] > largest ? peaks[i] : largest;
    for (int32_t i = 0; i < call->out_size; i++) call->out[i] = largest - below->depth;
    return PG_OK;
}

/* Lines of codes or of floats, each with a floor of its own. */
typedef struct {
    int32_t lines, length;
    int are_codes;
} pg_floors;

/* (x, floor) */
static inline int pg_raise_to_floor(pg_call *call, const pg_floors *floors) {
    const float *x = call->operands[0].values, *least = call->operands[1].values;
    const uint8_t *codes = (const uint8_t *)x;
    float *out = call->out;
    for (int32_t line = 0, at = 0; line < floors->lines; line++) {
        const int32_t end = at + floors->length;
        if (floors->are_codes)
            for (const uint8_t code = ((const uint8_t *)least)[line]; at < end; at++)
                ((uint8_t *)out)[at] = codes[at] < code ? code : codes[at];
        else
            for (; at < end; at++) out[at] = x[at] < least[line] ? least[line] : x[at];
    }
    return PG_OK;
}

PG_INLINE float pg_level(const pg_call *call, const pg_floors *floors, int operand, int32_t at) {
    const float *values = call->operands[operand].values;
    return floors->are_codes ? (float)((const uint8_t *)values)[at] : values[at];
}

/* (x, floor, other floor): 1 if the two raise any element differently, and otherwise 0. */
static inline int pg_floors_differ(pg_call *call, const pg_floors *floors) {
    int differ = 0;
    for (int32_t line = 0; line < floors->lines && !differ; line++) {
        const float a = pg_level(call, floors, 1, line), b = pg_level(call, floors, 2, line);
        for (int32_t i = 0; a != b && i < floors->length; i++) {
            const float value = pg_level(call, floors, 0, line * floors->length + i);
            differ |= value < a || value < b;
        }
    }
    call->out[0] = (float)differ;
    return PG_OK;
}

#endif
