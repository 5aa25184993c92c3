/* A tape as constant tables. They hold offsets, not pointers, so they need no relocation. */
#ifndef PACKGRAD_TAPE_H
#define PACKGRAD_TAPE_H

#include "guard.h"
#include "kernel.h"
#include "orders.h"

/* The offset of what does not exist. */
#define PG_NONE (-1)

enum { PG_ARENA, PG_STATE, PG_FLASH, PG_SAMPLE };

typedef struct {
    uint8_t region;
    int32_t data, scale, zero; /* offsets in the region */
    pg_form form;
} pg_slot;

typedef struct {
    int32_t slot;
    int32_t row;    /* elements in a row; 0 if it comes whole */
    int32_t staged; /* offset in the arena; PG_NONE if the kernel reads it where it lies */
    int32_t width;  /* of its peephole, or 0 */
} pg_source;

/* The two sides of sliding windows. */
enum { PG_INPUT, PG_OUTPUT };

/* A wire as tiles see it: planes, which consist of lines. */
typedef struct {
    int32_t count; /* 0 for an operand that is not cut into tiles */
    int32_t width; /* positions in a line */
    int32_t held;  /* positions in a plane; fewer in a line buffer, which wraps around */
    uint8_t side;
    uint8_t bits; /* of an element that is copied as it is; 0 if it is decoded */
} pg_planes;

typedef struct {
    pg_axis axis;
    int32_t lines, tile;      /* in all, and computed at once */
    int32_t planes;           /* the place of operand 0's in their table, after the result's */
    int32_t result;           /* offset in the arena of the kernel's result */
    int32_t ops, rounds;      /* of the pipeline that it belongs to; 0 outside one */
    int32_t delay;            /* lines by which it starts late in that pipeline */
    unsigned backwards : 1;   /* tiles step along the input of the windows */
    unsigned sums : 1;        /* the result is the sum of what the tiles give */
    unsigned elementwise : 1; /* a row is one element of the tile */
} pg_tiling;

typedef struct {
    int32_t kernel, sources, target, tiling; /* places in their tables */
    int32_t raw, part, work;                 /* offsets in the arena */
    int32_t peeps;                           /* the kernel is run as its `Peepholes` say */
    float harmless;                          /* as op.py defines it, or 0 */
    pg_orders orders;
} pg_op;

/* A run of ops, and the slots through which it reads and writes. */
typedef struct {
    int32_t first, end;
    int32_t x, target, result;
    int32_t weight;  /* what the sample counts in a mean, or PG_NONE if all count 1 */
    int32_t error;   /* the squares of the loss's gradient, or PG_NONE */
    int32_t guarded; /* the first update that the guard bounds, or else `end` */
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
    pg_guard guard;
} pg_counts;

/* What a blob says of itself. */
typedef struct {
    uint32_t size, complement; /* its bytes, and that number inverted */
    uint8_t origin[8];         /* a digest of the exported values that it started from */
    uint8_t traits[24];        /* for Python to say how another model differs */
} pg_label;

/* Bytes of the exported state. Those that are copied follow each other in flash. */
enum { PG_COPIED, PG_ZEROS, PG_ONES };

typedef struct {
    int32_t count, content;
} pg_stretch;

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
