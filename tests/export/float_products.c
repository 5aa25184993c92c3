/* Runs the float convolutions on drawn shapes, block by block, against loops over their definition. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/conv.h"

/* The declared scratch, by the rows of a group in a block and by the depth of the sums. */
static const size_t declared[][100] = {DECLARED};

enum { X, WEIGHT, Y, BIAS, TENSORS };

static int32_t draw(int32_t lowest, int32_t highest) { return lowest + rand() % (highest - lowest + 1); }

/* Any padding and any number of windows, as a tile may have. */
static pg_axis draw_axis(int32_t most) {
    return (pg_axis){draw(1, most), draw(1, most), draw(1, 4), draw(0, 1) ? 1 : draw(2, 3), draw(1, 2), draw(-2, 4)};
}

/* Whole numbers have one sum in any order, and thirds do not. */
static float *drawn(int32_t count, float divisor) {
    float *values = malloc(sizeof(float) * count);
    while (count--) values[count] = (float)draw(-8, 8) / divisor;
    return values;
}

/* Computes `result` from the other two of X, WEIGHT and Y. */
static int agrees(const pg_conv *c, int32_t groups, int32_t block, int result) {
    const int32_t rows = groups * c->group_outputs, row = pg_conv_row(c), windows = pg_conv_out_size(c);
    const int32_t plane = pg_conv_in_size(c), channels = groups * c->group_inputs, taps = pg_conv_taps(c);
    const int32_t sizes[] = {channels * plane, rows * row, rows * windows, result == X ? channels : rows};
    const int has_bias = result != WEIGHT && draw(0, 1), add = result == WEIGHT && draw(0, 1);
    float *t[TENSORS], *got = drawn(sizes[result], 1);
    for (int i = 0; i < TENSORS; i++) t[i] = drawn(sizes[i], result == Y ? 3 : 1);
    for (int32_t i = 0; i < sizes[result]; i++)
        t[result][i] = add ? got[i] : has_bias ? t[BIAS][i / (sizes[result] / sizes[BIAS])] : 0;
    for (int32_t r = 0; r < rows; r++)
        for (int32_t window = 0; window < windows; window++)
            for (int32_t k = 0; k < row; k++) {
                const pg_axis *h = &c->height, *w = &c->width;
                const int32_t line = window / w->out * h->stride + k % taps / w->kernel * h->dilation - h->pad;
                const int32_t column = window % w->out * w->stride + k % w->kernel * w->dilation - w->pad;
                if (line < 0 || line >= h->size || column < 0 || column >= w->size) continue;
                float *x = t[X] + (r / c->group_outputs * c->group_inputs + k / taps) * plane + line * w->size + column;
                float *term[] = {x, t[WEIGHT] + r * row + k, t[Y] + r * windows + window};
                *term[result] += *term[(result + 1) % 3] * *term[(result + 2) % 3];
            }
    pg_call call = {.operand_count = 2 + has_bias, .add = add};
    call.work = malloc(declared[pg_least(block, c->group_outputs)][pg_least(result == WEIGHT ? windows : row, 99)]);
    call.operands[2].values = t[BIAS];
    for (; call.first < rows; call.first += block) {
        call.rows = pg_least(block, rows - call.first);
        call.operands[0].values = result == Y ? t[X] : t[Y] + (result == WEIGHT ? call.first * windows : 0);
        call.operands[1].values = result == WEIGHT ? t[X] : t[WEIGHT] + call.first * row;
        call.out = got + (result == X ? 0 : call.first * (sizes[result] / rows));
        (result == Y ? pg_conv_forward : result == X ? pg_conv_input_grad : pg_conv_weight_grad)(&call, c);
    }
    int same = 1;
    for (int32_t i = 0; i < sizes[result]; i++) same &= got[i] == t[result][i];
    for (int i = 0; i < TENSORS; i++) free(t[i]);
    free(got), free(call.work);
    return same;
}

int main(void) {
    for (int round = 0; round < 1500; round++) {
        const pg_axis flat = {1, 1, 1, 1, 1, 0};
        const pg_conv c = {draw(0, 2) ? draw_axis(10) : flat, draw_axis(draw(0, 3) ? 9 : 24), draw(1, 7), draw(1, 10)};
        if (!agrees(&c, draw(1, 2), draw(1, 12), round % 3)) return printf("round %d differs\n", round), 1;
    }
    return 0;
}
