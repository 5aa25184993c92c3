/* Pushes the readings of rows.bin, and writes each output to outputs.bin. */
#include <stdio.h>

#include "packgrad_model.h"

int main(void) {
    static packgrad_reading rows[PACKGRAD_HOP * PACKGRAD_ROW_SIZE];
    static float out[PACKGRAD_PUSH_OUTPUTS];
    FILE *from = fopen("rows.bin", "rb"), *to = fopen("outputs.bin", "wb");
    while (fread(rows, sizeof rows, 1, from)) {
        const int status = packgrad_push(rows, out);
        if (status == PACKGRAD_OK) fwrite(out, sizeof out, 1, to);
        else if (status != PACKGRAD_NOT_YET) return status;
    }
    return fclose(from) || fclose(to);
}
