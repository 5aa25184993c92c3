/* Predicts every clip, learns from as many as there are targets, and predicts the rest again. */
#include <stdio.h>

#include "packgrad_model.h"

static int16_t clip[PACKGRAD_INPUT_SIZE];

static int predict_the_rest(FILE *clips, FILE *outputs) {
    float out[PACKGRAD_OUTPUT_SIZE];
    while (fread(clip, sizeof clip, 1, clips))
        if (packgrad_predict(clip, out) || !fwrite(out, sizeof out, 1, outputs)) return 1;
    return 0;
}

int main(void) {
    FILE *clips = fopen("clips", "rb"), *targets = fopen("targets", "rb");
    FILE *outputs = fopen("outputs", "wb");
    float target[PACKGRAD_OUTPUT_SIZE], loss;
    if (!clips || !targets || !outputs || predict_the_rest(clips, outputs)) return 1;
    rewind(clips);
    while (fread(target, sizeof target, 1, targets) && fread(clip, sizeof clip, 1, clips))
        if (packgrad_learn(clip, target, 0.001f, &loss)) return 2;
    return predict_the_rest(clips, outputs) || fclose(outputs);
}
