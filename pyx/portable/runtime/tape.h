/* A tape as constant tables. They hold offsets, not pointers, so they need no relocation. */
#ifndef PACKGRAD_TAPE_H
#define PACKGRAD_TAPE_H

#include "kernel.h"

/* The offset of what does not exist. */
#define PG_NONE (-1)

enum { PG_ARENA, PG_STATE, PG_FLASH };

typedef struct {
    int32_t data, scale, zero; /* offsets in the region */
    int32_t size, group;
    uint8_t region, bits, stored_bits;
    uint8_t grouped; /* its format has groups, even if this tensor fills only one */
} pg_slot;

typedef struct {
    int32_t slot;
    int32_t row;    /* elements in a row; 0 if it comes whole */
    int32_t staged; /* offset in the arena; PG_NONE if the kernel reads it where it lies */
} pg_source;

/* The way from a kernel to the target. */
enum {
    PG_CLEAR,    /* there is no kernel */
    PG_DIRECT,   /* the target holds floats, and takes each block as it comes */
    PG_HELD,     /* the whole raw result waits, in scratch or else in the target */
    PG_STREAMED, /* whole groups are stored block by block */
    PG_TWO_PASS  /* one pass finds the range, and a second computes again and stores */
};

enum {
    PG_INTEGER = 1 << 0,      /* operands are staged as codes */
    PG_WANTS_CODES = 1 << 1,  /* and the kernel gets them undecoded */
    PG_ACCUMULATES = 1 << 2,
    PG_KEEPS_SCALE = 1 << 3,  /* the `fixed` mode */
    PG_NEVER_ZERO = 1 << 4,   /* no value may round below one step */
    PG_OPAQUE = 1 << 5,       /* the target gets the kernel's words as they are */
    PG_TAKES_CODES = 1 << 6,  /* an integer result is requantized, not decoded and encoded */
    PG_KEEPS_CODES = 1 << 7,  /* and stays as it is if it fits */
    PG_STOCHASTIC = 1 << 8,
    PG_STAGES_STOCHASTICALLY = 1 << 9,
    PG_SKIPS_ZEROS = 1 << 10  /* a group that gains nothing stays as it is */
};

typedef struct {
    int16_t kernel, route, flags, staged_bits;
    int16_t source_count;
    int16_t summed; /* the operand that is read times the mean factor, or PG_NONE */
    int32_t sources, target;
    int32_t rows, block, unit;
    int32_t result_row;      /* elements in a row; 0 if the kernel gets the whole result */
    int32_t raw, part, work; /* offsets in the arena */
    uint32_t stream, layer_stream;
    float limit; /* 0, or the bound to check in place of writing */
} pg_op;

/* A run of ops, and the slots through which it reads and writes. */
typedef struct {
    int32_t first, end;
    int32_t x, target, result;
} pg_tape;

typedef struct {
    int32_t after; /* the op that completes it */
    int32_t slot;
    const char *name, *shape;
} pg_probe;

typedef struct {
    uint64_t samples; /* in all whole steps so far */
    uint64_t steps;
    uint64_t pending; /* samples whose gradients wait for a step */
} pg_counts;

/* Bytes that may be read as any of these types. */
#define PG_MEMORY(size)                 \
    union {                             \
        uint8_t bytes[size];            \
        float floats[((size) + 3) / 4]; \
        int32_t ints[((size) + 3) / 4]; \
        int64_t aligned;                \
    }

typedef int (*pg_kernel)(pg_call *call);

#endif
