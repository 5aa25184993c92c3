/* A tape as constant tables. They hold offsets, not pointers, so they need no relocation. */
#ifndef PACKGRAD_TAPE_H
#define PACKGRAD_TAPE_H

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
} pg_source;

typedef struct {
    int32_t kernel, sources, target; /* places in their tables */
    int32_t raw, part, work;         /* offsets in the arena */
    pg_orders orders;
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
