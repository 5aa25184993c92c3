/* The strided copy that permutes, pads and slices, in floats and in bytes. */
#ifndef PACKGRAD_KERNELS_MOVES_H
#define PACKGRAD_KERNELS_MOVES_H

#include "windows.h"

#define PG_MOVE_AXES 6

/* An axis of the result. `count` of its `size` positions, `every` apart from `first` on, come from
 * places of the source that are `stride` apart. */
typedef struct {
    int32_t size, first, count, every, stride;
} pg_leg;

typedef struct {
    pg_leg legs[PG_MOVE_AXES]; /* the innermost first */
    int32_t rank, offset;      /* `offset` is the place of the first element that is taken */
    float fill;                /* for the other positions; a code if bytes are moved */
} pg_move;

/* A run of the result: `count` elements, `every` apart from `to` on, come from `from` on. */
typedef struct {
    int32_t to, from, count;
} pg_haul;

/* What lands in the `length` elements from `start` on, which lie within one innermost line. */
static inline pg_haul pg_haul_for(const pg_move *move, int32_t start, int32_t length) {
    const pg_leg *leg = move->legs;
    const pg_reach reach = pg_inside(leg->first - start % leg->size, leg->every, leg->count, length);
    pg_haul haul = {reach.start, move->offset + reach.first * leg->stride, reach.count};
    for (int32_t axis = 1; axis < move->rank; axis++) {
        start /= leg++->size;
        const int32_t past = start % leg->size - leg->first, taken = past / leg->every;
        if (past < 0 || taken >= leg->count || taken * leg->every != past) return (pg_haul){0, 0, 0};
        haul.from += taken * leg->stride;
    }
    return haul;
}

/* Defines `name`, which writes `count` elements of the result from `first` on. */
#define PG_DEFINE_MOVE(name, type)                                                                           \
    static inline void name(const pg_move *move, const type *x, int32_t first, int32_t count, type *out) {   \
        const int32_t line = move->legs[0].size, every = move->legs[0].every, stride = move->legs[0].stride; \
        const type fill = (type)move->fill;                                                                  \
        for (int32_t length; count > 0; first += length, count -= length, out += length) {                   \
            length = pg_least(count, line - first % line);                                                   \
            const pg_haul haul = pg_haul_for(move, first, length);                                           \
            if (haul.count < length)                                                                         \
                for (int32_t i = 0; i < length; i++) out[i] = fill;                                          \
            const type *from = x + haul.from;                                                                \
            type *to = out + haul.to;                                                                        \
            if (every == 1 && stride == 1) {                                                                 \
                memcpy(to, from, (size_t)haul.count * sizeof(type));                                         \
                continue;                                                                                    \
            }                                                                                                \
            int32_t i = 0;                                                                                   \
            for (; every == 1 && i < haul.count - 3; i += 4) {                                               \
                const type *four = from + i * stride;                                                        \
                to[i] = four[0], to[i + 1] = four[stride];                                                   \
                to[i + 2] = four[2 * stride], to[i + 3] = four[3 * stride];                                  \
            }                                                                                                \
            for (; i < haul.count; i++) to[i * every] = from[i * stride];                                    \
        }                                                                                                    \
    }
PG_DEFINE_MOVE(pg_move_floats, float)
PG_DEFINE_MOVE(pg_move_bytes, uint8_t)

/* (x). A row is one element. */
static inline int pg_move_values(pg_call *call, const pg_move *move) {
    if (!call->operands[0].width) pg_move_floats(move, call->operands[0].values, call->first, call->rows, call->out);
    else
        for (int32_t i = 0; i < call->rows; i++) {
            const pg_haul haul = pg_haul_for(move, call->first + i, 1);
            call->out[i] = haul.count ? pg_at(call, 0, haul.from) : move->fill;
        }
    return PG_OK;
}

typedef struct {
    pg_move move;
    int32_t length; /* so many neighbours in the source belong to one channel */
} pg_standardized_move;

/* (x, mean, std). A row is one element. */
static inline int pg_move_standardized(pg_call *call, const pg_standardized_move *both) {
    const pg_move *move = &both->move;
    const float *mean = call->operands[1].values, *std = call->operands[2].values;
    const int32_t per_channel = both->length, channels = call->operands[1].size;
    const pg_leg *line = move->legs;
    pg_move_values(call, move);
    for (int32_t done = 0, length; done < call->rows; done += length) {
        length = pg_least(call->rows - done, line->size - (call->first + done) % line->size);
        const pg_haul haul = pg_haul_for(move, call->first + done, length);
        for (int32_t i = 0; i < haul.count; i++) {
            const int32_t channel = (haul.from + i * line->stride) / per_channel % channels;
            float *value = call->out + done + haul.to + i * line->every;
            *value = (*value - mean[channel]) / std[channel];
        }
    }
    return PG_OK;
}

/* (x), as it is stored. */
static inline int pg_move_codes(pg_call *call, const pg_move *move) {
    pg_move_bytes(move, (const uint8_t *)call->operands[0].values, 0, call->out_size, (uint8_t *)call->out);
    return PG_OK;
}

#endif
