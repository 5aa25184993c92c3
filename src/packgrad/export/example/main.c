/* Trains on the samples of self_check.h, and compares with what Python got.
 * Built with -DPACKGRAD_PROBES, it also writes the first sample's probes into the current folder. */
#include <math.h>
#include <stdio.h>

#include "../packgrad_model.h"
#include "self_check.h"

#ifdef PACKGRAD_PROBES
static void write_probe(void *failed, const char *name, const char *shape, size_t first, const float *values,
                        size_t count) {
    char text[256];
    snprintf(text, sizeof text, "%s.npy", name);
    FILE *file = fopen(text, first ? "ab" : "wb");
    if (!file) {
        *(int *)failed = 1;
        return;
    }
    if (!first) { /* the header of a .npy file, padded to 256 bytes */
        snprintf(text, sizeof text, "{'descr': '<f4', 'fortran_order': False, 'shape': %s}", shape);
        fprintf(file, "\223NUMPY%c%c%c%c%-245s\n", 1, 0, 246, 0, text);
    }
    *(int *)failed |= fwrite(values, sizeof *values, count, file) != count;
    *(int *)failed |= fclose(file) != 0;
}
#endif

static float distance(const float *a, const float *b, size_t count) {
    float squares = 0.0f;
    for (size_t i = 0; i < count; i++) squares += (a[i] - b[i]) * (a[i] - b[i]);
    return sqrtf(squares);
}

static int differs(const char *what, int status, const float *got, const float *expected, size_t count, float allowed) {
    if (status != PACKGRAD_OK) printf("%s: error %d\n", what, status);
    else if (distance(got, expected, count) <= allowed) return 0;
    else printf("%s: differs from Python's\n", what);
    return 1;
}

int main(void) {
    static float out[PACKGRAD_OUTPUT_SIZE];
    float losses[SAMPLES] = {0};
    int failed = 0, status = packgrad_predict(inputs, out);
    failed |= differs("prediction", status, out, expected_before, PACKGRAD_OUTPUT_SIZE, BEFORE_ALLOWED);

    for (int sample = 0; sample < SAMPLES && status == PACKGRAD_OK; sample++) {
#ifdef PACKGRAD_PROBES
        packgrad_set_probe_writer(sample ? NULL : write_probe, &failed);
#endif
        const packgrad_reading *x = inputs + sample * PACKGRAD_INPUT_SIZE;
        const float *target = targets + sample * PACKGRAD_OUTPUT_SIZE;
        int32_t label = 0;
        while (label < PACKGRAD_OUTPUT_SIZE - 1 && target[label] != 1) label++;
        (void)x;
        status = LESSON(x, target, &losses[sample]);
    }
    failed |= differs("losses", status, losses, expected_losses, SAMPLES, LOSSES_ALLOWED);

    if (status == PACKGRAD_OK) status = END_OF_LESSONS;
    if (status == PACKGRAD_OK) status = packgrad_predict(inputs, out);
    failed |= differs("prediction after a step", status, out, expected_after, PACKGRAD_OUTPUT_SIZE, AFTER_ALLOWED);

    puts(failed ? "self-check failed" : "self-check passed");
    return failed;
}
