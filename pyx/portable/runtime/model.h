/* A model exported by packgrad. It uses no heap. Its calls share one arena, so no two may run at once. */
#ifndef PACKGRAD_MODEL_H
#define PACKGRAD_MODEL_H

#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A sample `x` has PACKGRAD_INPUT_SIZE readings: one channel after the other or, if it is INTERLEAVED,
 * all channels of one position together. A reading is worth its own value, and the library applies
 * (x - MEAN) / STD to each channel if those are defined. But if SCALE is defined, a reading is a code,
 * which is worth (x - ZERO_POINT) * SCALE and counts as standardized already. */
/* SIZES */

/* These are 0 without the way of learning that sets them. */
#ifndef PACKGRAD_ONLINE
#define PACKGRAD_ONLINE 0
#endif
#ifndef PACKGRAD_REPLAY_PER_CLASS
#define PACKGRAD_REPLAY_PER_CLASS 0
#endif
#ifndef PACKGRAD_TEACHES
#define PACKGRAD_TEACHES 0
#endif
#ifndef PACKGRAD_HOP
#define PACKGRAD_HOP 0
#endif
#ifndef PACKGRAD_SCORES
#define PACKGRAD_SCORES 0
#endif

/* What the calls return. After an error the weights are unchanged, except as noted. */
enum {
    PACKGRAD_OK = 0,
    PACKGRAD_BAD_ARGUMENT,  /* NULL, NaN, infinity, a negative lr, or a target that the loss cannot take */
    PACKGRAD_DIVERGED,      /* a result was not finite; in training, gradients since the last step are dropped */
    PACKGRAD_NO_SAMPLES,    /* a step without a backward, a store that lacks a known class, or no noted score */
    PACKGRAD_KERNEL_FAILED, /* in a plugin's kernel; those gradients are dropped too */
    PACKGRAD_IO_FAILED,     /* the reader or writer returned something other than 0 */
    PACKGRAD_WRONG_BLOB,    /* it is damaged, or belongs to another model */
    PACKGRAD_STATE_LOST,    /* a blob read well once and badly the second time: the state is the exported one again */
    PACKGRAD_ONLY_LEARNS,   /* an online export stores no gradients, so it has no backward and no step */
    PACKGRAD_OTHER_ORIGIN,  /* a blob started from other exported values, and would undo an update */
    PACKGRAD_NOT_YET        /* the stream has no full window yet */
};

/* After an error, `out` is unchanged. */
int packgrad_predict(const float *x, float *out);
/* Goes back to the weights, optimizer state and counters that were exported. */
void packgrad_reset(void);

/* PARTS */

#if PACKGRAD_INPUT_IN_ARENA
/* Room for one sample in the arena, always at the same address. Fill it, and pass it as `x`.
 * Every call that trains, predicts, remembers or scores overwrites it. */
packgrad_reading *packgrad_input(void);
#endif

/* Both return 0 on success. A writer gets PACKGRAD_BLOB_BYTES in order; a reader is asked twice. */
typedef int (*packgrad_writer)(void *context, const void *bytes, size_t count);
typedef int (*packgrad_reader)(void *context, size_t offset, void *bytes, size_t count);

/* All that training changes, as one checksummed blob that Python can load too. */
int packgrad_save(packgrad_writer write, void *context);
int packgrad_restore(packgrad_reader read, void *context);

#ifdef PACKGRAD_PROBES
/* Gets each probe of every backward in pieces, in order. `shape` is text such as "(1, 6)". */
typedef void (*packgrad_probe_writer)(void *context, const char *name, const char *shape, size_t first,
                                      const float *values, size_t count);
void packgrad_set_probe_writer(packgrad_probe_writer writer, void *context);
#endif

/* The rest is private, for packgrad_store.h. */

/* What packgrad_restore returns for a whole blob that starts with these 80 bytes. */
int packgrad_fit_of_blob(const void *front);

/* What the last load or save found. It is here so that every file that includes the store shares it. */
typedef struct {
    const void *context;  /* of that flash */
    uint32_t sequence;    /* of the slot that is kept */
    uint8_t kept, missed; /* a bit for each slot: it holds the state to keep; a load could not read it */
} packgrad_store_history;
extern packgrad_store_history packgrad_store_last;

#ifdef __cplusplus
}
#endif

#endif
