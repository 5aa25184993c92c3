/* The losses of one sample, their gradients, and what happens to a model's output. */
#ifndef PACKGRAD_KERNELS_LOSSES_H
#define PACKGRAD_KERNELS_LOSSES_H

#include "softmax.h"

/* (logits, target[, probabilities]). A probability too small to trust gives way to the logits. */
static inline int pg_cross_entropy(pg_call *call) {
    const int32_t classes = call->operands[0].size;
    const float *logits = call->operands[0].values, *target = call->operands[1].values;
    const pg_operand *y = pg_optional(call, 2);
    const float largest = pg_largest_of(logits, classes, 1);
    float total = 0.0f, loss = 0.0f;
    for (int32_t i = 0; i < classes; i++) total += expf(logits[i] - largest);
    const float log_total = logf(total);
    for (int32_t i = 0; i < classes; i++) {
        const int trusted = y && target[i] != 0 && y->values[i] >= 1e-7f;
        const float surprise = trusted ? -logf(y->values[i]) : -(logits[i] - largest - log_total);
        /* A branch on the label alone would be mispredicted. */
        if (surprise <= PG_LARGEST || target[i] != 0) loss += target[i] * surprise;
    }
    *call->out = loss;
    return pg_is_finite(loss) ? PG_OK : PG_NON_FINITE;
}

/* (logits, target) */
static inline int pg_cross_entropy_grad(pg_call *call) {
    pg_probabilities(call->operands[0].values, call->out_size, 1, call->out);
    for (int32_t i = 0; i < call->out_size; i++) call->out[i] -= call->operands[1].values[i];
    return PG_OK;
}

/* (y, target): the mean squared error. */
static inline int pg_squared_error(pg_call *call) {
    const float *y = call->operands[0].values, *target = call->operands[1].values;
    double total = 0;
    for (int32_t i = 0; i < call->operands[0].size; i++) total += (double)((y[i] - target[i]) * (y[i] - target[i]));
    *call->out = (float)(total / call->operands[0].size);
    return pg_is_finite(*call->out) ? PG_OK : PG_NON_FINITE;
}

typedef struct {
    float factor;
} pg_scaling;

/* (y, target) */
static inline int pg_difference(pg_call *call, const pg_scaling *scaling) {
    const float *y = call->operands[0].values, *target = call->operands[1].values, factor = scaling->factor;
    float *out = call->out;
    for (int32_t i = 0, count = call->rows; i < count; i++) out[i] = factor * (y[i] - target[i]);
    return PG_OK;
}

/* (y, target): the mean of half the square of an error up to 1, and of its size less a half beyond. */
static inline int pg_huber(pg_call *call) {
    const float *y = call->operands[0].values, *target = call->operands[1].values;
    double total = 0;
    for (int32_t i = 0; i < call->operands[0].size; i++) {
        const float error = fabsf(y[i] - target[i]);
        total += (double)(error < 1 ? 0.5f * error * error : error - 0.5f);
    }
    *call->out = (float)(total / call->operands[0].size);
    return pg_is_finite(*call->out) ? PG_OK : PG_NON_FINITE;
}

/* (y, target) */
static inline int pg_huber_grad(pg_call *call) {
    for (int32_t i = 0; i < call->rows; i++) {
        const float error = call->operands[0].values[i] - call->operands[1].values[i];
        call->out[i] = error > 1 ? 1.0f : error < -1 ? -1.0f : error;
    }
    return PG_OK;
}

/* ---- Class weights and label smoothing ---- */

typedef struct {
    float share;  /* of a target that is spread over all classes */
    int weighted; /* whether operand 1 holds the class weights */
} pg_smoothing;

/* (target[, weights][, taught]): how much each class's surprise counts. */
static inline int pg_class_shares(pg_call *call, const pg_smoothing *smoothing) {
    const pg_operand *taught = pg_optional(call, 1 + smoothing->weighted);
    int32_t classes = 0;
    for (int32_t i = 0; i < call->out_size; i++) classes += !taught || taught->values[i] > 0;
    for (int32_t i = 0; i < call->out_size; i++) {
        const float spread = !taught || taught->values[i] > 0 ? smoothing->share / (float)classes : 0.0f;
        const float share = (1 - smoothing->share) * call->operands[0].values[i] + spread;
        call->out[i] = smoothing->weighted ? share * call->operands[1].values[i] : share;
    }
    return PG_OK;
}

/* (logits, shares), for shares that need not add up to 1. */
static inline int pg_shared_cross_entropy_grad(pg_call *call) {
    const float *shares = call->operands[1].values;
    float total = 0.0f;
    for (int32_t i = 0; i < call->out_size; i++) total += shares[i];
    pg_probabilities(call->operands[0].values, call->out_size, 1, call->out);
    for (int32_t i = 0; i < call->out_size; i++) call->out[i] = total * call->out[i] - shares[i];
    return PG_OK;
}

/* (target, weights): what a sample counts in its batch's mean. As in PyTorch, soft targets count 1. */
static inline int pg_sample_weight(pg_call *call) {
    *call->out = 1.0f;
    for (int32_t i = 0; i < call->operands[0].size; i++)
        if (call->operands[0].values[i] == 1) *call->out = call->operands[1].values[i];
    return PG_OK;
}

/* ---- Binary cross-entropy: (target[, weights], logits). The weights of all noes come first. ---- */

typedef struct {
    float no, yes;
} pg_answer;

static inline pg_answer pg_answer_at(const pg_call *call, const pg_smoothing *smoothing, int32_t i) {
    const float *weights = call->operands[1].values;
    const float yes = (1 - smoothing->share) * call->operands[0].values[i] + smoothing->share / 2;
    pg_answer answer = {1 - yes, yes};
    if (smoothing->weighted) {
        answer.no *= weights[i];
        answer.yes *= weights[call->operands[0].size + i];
    }
    return answer;
}

static inline int pg_binary_cross_entropy(pg_call *call, const pg_smoothing *smoothing) {
    const float *logits = call->operands[1 + smoothing->weighted].values;
    double total = 0;
    for (int32_t i = 0; i < call->operands[0].size; i++) {
        const pg_answer answer = pg_answer_at(call, smoothing, i);
        const float z = logits[i], least = log1pf(expf(-fabsf(z)));
        total += (double)((answer.no + answer.yes) * least + (z > 0 ? answer.no : -answer.yes) * z);
    }
    *call->out = (float)(total / call->operands[0].size);
    return pg_is_finite(*call->out) ? PG_OK : PG_NON_FINITE;
}

static inline int pg_binary_cross_entropy_grad(pg_call *call, const pg_smoothing *smoothing) {
    const float *logits = call->operands[1 + smoothing->weighted].values;
    for (int32_t i = 0; i < call->out_size; i++) {
        const pg_answer answer = pg_answer_at(call, smoothing, i);
        const float z = logits[i], odds = expf(-fabsf(z));
        call->out[i] = (z > 0 ? answer.no - answer.yes * odds : answer.no * odds - answer.yes) / (1 + odds);
    }
    return PG_OK;
}

/* ---- The model's output ---- */

/* (logits, taught): a class that was never taught lies so far below all others that it has no share. */
static inline int pg_hide_untaught(pg_call *call) {
    const float *logits = call->operands[0].values, *taught = call->operands[1].values;
    float lowest = 0.0f;
    for (int32_t i = 0; i < call->out_size; i++)
        if (taught[i] > 0 && logits[i] < lowest) lowest = logits[i];
    for (int32_t i = 0; i < call->out_size; i++) call->out[i] = taught[i] > 0 ? logits[i] : 2 * lowest - 30;
    return PG_OK;
}

#endif
