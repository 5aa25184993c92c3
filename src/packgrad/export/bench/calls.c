/* Times each call of an exported model. sample.h includes its header, and defines `x` and `target`. */
#include <string.h>

#include "board.h"
#include "sample.h"

static float out[sizeof target / sizeof *target];

static int predict(void) { return MODEL(predict)(x, out); }
static int backward(void) { return MODEL(backward)(x, target, NULL); }
static int step(void) { return MODEL(step)(0.001f); }

int main(void) {
    int status = board_time("predict", predict);
    for (size_t i = 0; i < sizeof out / sizeof *out; i++) {
        uint32_t bits;
        memcpy(&bits, out + i, sizeof bits);
        board_report("output", bits);
    }
    /* The first step is not typical, since the optimizer's state may be all zeros. */
    if (!status) status = backward();
    if (!status) status = step();
    if (!status) status = board_time("backward", backward);
    if (!status) status = board_time("step", step);
    return status;
}
