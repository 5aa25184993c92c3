/* The trained state as one blob: a header, the counters, the state's bytes, and a CRC-32 of all that. */

#include "crc.h"

static uint32_t pg_state_crc(const uint8_t *header) {
    const uint32_t crc = pg_crc(pg_crc(0, header, sizeof *pg_blob_headers), &pg_counters, sizeof pg_counters);
    return pg_crc(crc, pg_state.bytes, PG_STATE_BYTES);
}

/* The header that a blob starts with, if it is this model's in any version. The first is the newest. */
static const uint8_t *pg_own_header(const uint8_t *start) {
    for (size_t i = 0; i < sizeof pg_blob_headers / sizeof *pg_blob_headers; i++)
        if (!memcmp(start, pg_blob_headers[i], sizeof *pg_blob_headers)) return pg_blob_headers[i];
    return NULL;
}

int packgrad_save(packgrad_writer write, void *context) {
    pg_start();
    const uint32_t crc = pg_state_crc(pg_blob_headers[0]);
    if (!write) return PACKGRAD_BAD_ARGUMENT;
    const int failed = write(context, pg_blob_headers[0], sizeof *pg_blob_headers) ||
                       write(context, &pg_counters, sizeof pg_counters) ||
                       write(context, pg_state.bytes, PG_STATE_BYTES) || write(context, &crc, sizeof crc);
    return failed ? PACKGRAD_IO_FAILED : PACKGRAD_OK;
}

/* There is no room for a second copy, so the blob is read once to check it and again to take it. */
int packgrad_restore(packgrad_reader read, void *context) {
    const size_t end = PACKGRAD_BLOB_BYTES - sizeof(uint32_t);
    uint8_t piece[sizeof *pg_blob_headers];
    const uint8_t *header = NULL;
    uint32_t crc = 0, stored_crc;
    if (!read) return PACKGRAD_BAD_ARGUMENT;
    for (size_t at = 0, count; at < end; at += count) {
        count = end - at < sizeof piece ? end - at : sizeof piece;
        if (read(context, at, piece, count)) return PACKGRAD_IO_FAILED;
        if (at == 0) header = pg_own_header(piece);
        if (!header) return PACKGRAD_WRONG_BLOB;
        crc = pg_crc(crc, piece, count);
    }
    if (read(context, end, &stored_crc, sizeof stored_crc)) return PACKGRAD_IO_FAILED;
    if (crc != stored_crc) return PACKGRAD_WRONG_BLOB;

    const int failed = read(context, sizeof piece, &pg_counters, sizeof pg_counters) ||
                       read(context, sizeof piece + sizeof pg_counters, pg_state.bytes, PG_STATE_BYTES);
    if (failed || pg_state_crc(header) != crc) {
        packgrad_reset(); /* or the next save would give the damage a valid checksum */
        return PACKGRAD_STATE_LOST;
    }
    pg_started = 1;
    pg_backup_taken = 0; /* it belongs to the state that was replaced */
    return PACKGRAD_OK;
}
