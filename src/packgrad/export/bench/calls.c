/* Times each call of an exported model. sample.h includes its header, and defines `x`, `target` and ONLINE. */
#include <string.h>

#include "board.h"
#include "sample.h"

static float out[sizeof target / sizeof *target];

static int predict(void) { return MODEL(predict)(x, out); }
static int backward(void) { return MODEL(backward)(x, target, NULL); }
static int step(void) { return MODEL(step)(0.001f); }
static int learn(void) { return MODEL(learn)(x, target, 0.001f, NULL); }

int main(void) {
    MODEL(reset)(); /* or the first call would also fill the state */
    int status = board_time("predict", predict);
    for (size_t i = 0; i < sizeof out / sizeof *out; i++) {
        uint32_t bits;
        memcpy(&bits, out + i, sizeof bits);
        board_report("output", bits);
    }
    /* The first step is not typical, since the optimizer's state may be all zeros. */
    if (!status) status = learn();
    if (!status) status = board_time("learn", learn);
    if (!status && !ONLINE) status = board_time("backward", backward);
    if (!status && !ONLINE) status = board_time("step", step);
    return status;
}
