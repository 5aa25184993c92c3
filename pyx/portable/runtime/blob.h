/* The trained state as one blob: its front, the state's bytes, and a CRC-32 of all that. */

#include <stddef.h>

#include "crc.h"

/* In versions 1 and 2 it ends before the guard. */
typedef struct {
    uint8_t header[sizeof *pg_blob_headers];
    pg_counts counts;
    pg_label label;
} pg_blob_front;

enum { PG_OLD_FRONT_BYTES = sizeof *pg_blob_headers + 3 * sizeof(uint64_t) };

/* The size of the front of a blob with this header, or 0 if that is another model's. */
static size_t pg_front_bytes(const void *header) {
    for (size_t i = 0; i < sizeof pg_blob_headers / sizeof *pg_blob_headers; i++)
        if (!memcmp(header, pg_blob_headers[i], sizeof *pg_blob_headers))
            return i == 0 ? sizeof(pg_blob_front) : (size_t)PG_OLD_FRONT_BYTES;
    return 0;
}

int packgrad_fit_of_blob(const void *front) {
    const size_t count = pg_front_bytes(front);
    if (count < sizeof(pg_blob_front)) return count ? PACKGRAD_OK : PACKGRAD_WRONG_BLOB;
    const uint8_t *origin = (const uint8_t *)front + offsetof(pg_blob_front, label) + offsetof(pg_label, origin);
    return memcmp(origin, pg_blob_label.origin, sizeof pg_blob_label.origin) ? PACKGRAD_OTHER_ORIGIN : PACKGRAD_OK;
}

int packgrad_save(packgrad_writer write, void *context) {
    if (!write) return PACKGRAD_BAD_ARGUMENT;
    pg_start();
    pg_blob_front front = {{0}, pg_counters, pg_blob_label};
    memcpy(front.header, pg_blob_headers[0], sizeof front.header);
    const uint32_t crc = pg_crc(pg_crc(0, &front, sizeof front), pg_state.bytes, PG_STATE_BYTES);
    const int failed = write(context, &front, sizeof front) || write(context, pg_state.bytes, PG_STATE_BYTES) ||
                       write(context, &crc, sizeof crc);
    return failed ? PACKGRAD_IO_FAILED : PACKGRAD_OK;
}

/* Adds the blob's bytes from `at` to `end` to a CRC, and copies them to their place in `kept` unless that is NULL. */
static int pg_read_pieces(packgrad_reader read, void *context, size_t at, size_t end, void *kept, uint32_t *crc) {
    uint8_t piece[sizeof *pg_blob_headers];
    for (size_t count; at < end; at += count) {
        count = end - at < sizeof piece ? end - at : sizeof piece;
        if (read(context, at, piece, count)) return 1;
        if (kept) memcpy((uint8_t *)kept + at, piece, count);
        *crc = pg_crc(*crc, piece, count);
    }
    return 0;
}

/* There is no room for a second copy, so the state is read once to check it and again to take it. */
int packgrad_restore(packgrad_reader read, void *context) {
    pg_blob_front front;
    uint32_t front_crc = 0, stored_crc;
    if (!read) return PACKGRAD_BAD_ARGUMENT;
    memset(&front, 0, sizeof front);
    if (pg_read_pieces(read, context, 0, sizeof front.header, &front, &front_crc)) return PACKGRAD_IO_FAILED;
    const size_t start = pg_front_bytes(front.header), end = start + (size_t)PG_STATE_BYTES;
    if (!start) return PACKGRAD_WRONG_BLOB;
    if (pg_read_pieces(read, context, sizeof front.header, start, &front, &front_crc)) return PACKGRAD_IO_FAILED;
    uint32_t crc = front_crc;
    if (pg_read_pieces(read, context, start, end, NULL, &crc) || read(context, end, &stored_crc, sizeof stored_crc))
        return PACKGRAD_IO_FAILED;
    const int status = crc == stored_crc ? packgrad_fit_of_blob(&front) : PACKGRAD_WRONG_BLOB;
    if (status != PACKGRAD_OK) return status;

    if (read(context, start, pg_state.bytes, PG_STATE_BYTES) ||
        pg_crc(front_crc, pg_state.bytes, PG_STATE_BYTES) != crc) {
        packgrad_reset(); /* or the next save would give the damage a valid checksum */
        return PACKGRAD_STATE_LOST;
    }
    pg_counters = front.counts;
    pg_outdate_stream();
    pg_started = 1;
    pg_backup_taken = 0; /* it belongs to the state that was replaced */
    return PACKGRAD_OK;
}

packgrad_store_history packgrad_store_last;
