/* Times each call of an exported model. sample.h includes its header, and defines `x`, `target` and the macros. */
#include <string.h>

#include "board.h"
#include "sample.h"

static float out[sizeof target / sizeof *target];

static int predict(void) { return MODEL(predict)(x, out); }

#if TEACHES
static int teach(void) { return MODEL(teach)(x, 0); }
static int score(void) { return MODEL(score)(x, out); }

static int time_learning(void) {
    int status = 0;
    /* The first lessons are not typical, since a blank detector only collects them. */
    for (int i = 0; i < 4 && !status; i++) status = teach();
    if (!status) status = board_time("teach", teach);
    return status ? status : board_time("score", score);
}
#elif defined(LEARNS)
static int backward(void) { return MODEL(backward)(x, target, NULL); }
static int step(void) { return MODEL(step)(0.001f); }
static int learn(void) { return MODEL(learn)(x, target, 0.001f, NULL); }

static int time_learning(void) {
    /* The first step is not typical, since the optimizer's state may be all zeros. */
    int status = learn();
    if (!status) status = board_time("learn", learn);
    if (!status && !ONLINE) status = board_time("backward", backward);
    if (!status && !ONLINE) status = board_time("step", step);
    return status;
}
#else
static int time_learning(void) { return 0; }
#endif

#if HOP
enum { PER_PUSH = HOP * ROW_SIZE, TIMED_PUSHES = 32 };
static MODEL(reading) rows[PER_PUSH];

static int push(void) { return MODEL(push)(rows, out); }

/* The readings of `x`, over and over. The first window is not typical, since it is computed whole. */
static int time_pushes(void) {
    int status = 0;
    for (size_t at = 0, answers = 0; answers <= TIMED_PUSHES; answers += !status) {
        for (int32_t i = 0; i < PER_PUSH; i++) rows[i] = x[at++ % (sizeof x / sizeof *x)];
        status = answers ? board_time("push", push) : push();
        if (status && status != NOT_YET) break;
    }
    return status;
}
#else
static int time_pushes(void) { return 0; }
#endif

int main(void) {
    MODEL(reset)(); /* or the first call would also fill the state */
    int status = board_time("predict", predict);
    for (size_t i = 0; i < sizeof out / sizeof *out; i++) {
        uint32_t bits;
        memcpy(&bits, out + i, sizeof bits);
        board_report("output", bits);
    }
    if (!status) status = time_pushes();
    return status ? status : time_learning();
}
