/* Trains as job.h says, then writes the losses, the predictions and the blob to files. It uses no
 * stdio, so that it also fits a small device, where it measures the stack too. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <unistd.h>

#include "job.h"
#include "packgrad_model.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
enum { PAINTED_WORDS = 400, PAINT = 0x5AFEC0DE };

static int to_file(void *file, const void *bytes, size_t count) {
    return write(*(int *)file, bytes, count) != (ssize_t)count;
}

static int create(const char *name) { return open(name, O_WRONLY | O_CREAT | O_TRUNC, 0644); }

static int discard(void *context, const void *bytes, size_t count) { return !context && !bytes && !count; }

/* Evaluates `call` on a painted stack, and keeps the deepest that any call has reached. */
static int32_t deepest;
#ifdef __arm__
#define MEASURED(call)                                                   \
    do {                                                                 \
        volatile uint32_t *top;                                          \
        int32_t words;                                                   \
        __asm__ volatile("mov %0, sp" : "=r"(top));                      \
        for (words = PAINTED_WORDS; words; words--) top[-words] = PAINT; \
        status = (call);                                                 \
        for (words = PAINTED_WORDS; top[-words] == PAINT; words--) {     \
        }                                                                \
        if (4 * words > deepest) deepest = 4 * words;                    \
    } while (0)
#else
#define MEASURED(call) status = (call)
#endif

int main(void) {
    static float out[PACKGRAD_OUTPUT_SIZE];
    int status = 0, file = create("losses");
    for (size_t i = 0; i + 1 != LENGTH(order) && !status; i++) { /* -1 stands for a step; the last is spare */
        if (order[i] < 0) {
            if (!PACKGRAD_ONLINE) MEASURED(packgrad_step(LEARNING_RATE));
            continue;
        }
        const float *sample = x + order[i] * PACKGRAD_INPUT_SIZE, *target = y + order[i] * PACKGRAD_OUTPUT_SIZE;
        if (PACKGRAD_ONLINE) MEASURED(packgrad_learn(sample, target, LEARNING_RATE, out));
        else MEASURED(packgrad_backward(sample, target, out));
        status |= to_file(&file, out, sizeof *out);
    }
    close(file);

    file = create("predictions");
    for (size_t at = 0; at < LENGTH(test_x) && !status; at += PACKGRAD_INPUT_SIZE) {
        MEASURED(packgrad_predict(test_x + at, out));
        status |= to_file(&file, out, sizeof out);
    }
    close(file);

    if (!status) MEASURED(packgrad_save(discard, NULL));
    file = create("blob");
    status |= packgrad_save(to_file, &file);
    close(file);

    file = create("stack");
    status |= to_file(&file, &deepest, sizeof deepest);
    close(file);
    return status;
}
