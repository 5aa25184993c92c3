/* Prints the events in rows.bin, and then those that the rule alone finds in outputs.bin.
 * It goes at the end of an export's source, whose private functions it calls. */
#include <stdio.h>

int main(void) {
    static pg_pending pending;
    float rows[PACKGRAD_HOP * PACKGRAD_ROW_SIZE], out[PACKGRAD_PUSH_OUTPUTS];
    static float window[PACKGRAD_INPUT_SIZE], other[PACKGRAD_OUTPUT_SIZE];
    int32_t event;
    FILE *file = fopen("rows.bin", "rb");
    for (int hops = 1; fread(rows, sizeof rows, 1, file); hops++) {
        packgrad_listen(rows, out, &event);
        packgrad_predict(window, other); /* which uses the arena in between */
        if (event != PACKGRAD_NO_EVENT) printf("%d %d ", hops * PACKGRAD_HOP, (int)event);
    }
    fclose(file);
    printf("| ");

    FILE *scores = fopen("scores.bin", "wb");
    file = fopen("outputs.bin", "rb");
    for (int row = 0; fread(out, sizeof out, 1, file); row++) {
        event = pg_next_event(&pending, pg_are_finite(out, PACKGRAD_PUSH_OUTPUTS) ? out : NULL);
        if (event != PACKGRAD_NO_EVENT) printf("%d %d ", row, (int)event);
        fwrite(pending.scores[PACKGRAD_EVENT_AVERAGE - 1], sizeof *pending.scores, 1, scores);
    }
    printf("| %d", PACKGRAD_RAM_BYTES);
    return fclose(file) || fclose(scores);
}
