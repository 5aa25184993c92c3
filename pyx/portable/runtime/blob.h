/* The trained state as one blob: a header, the counters, the state's bytes, and a CRC-32 of all that. */

static uint32_t pg_crc(uint32_t crc, const void *data, size_t count) {
    const uint8_t *bytes = data;
    crc = ~crc;
    while (count--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xEDB88320) : 0);
    }
    return ~crc;
}

static uint32_t pg_state_crc(void) {
    const uint32_t crc = pg_crc(pg_crc(0, pg_blob_header, sizeof pg_blob_header), &pg_counters, sizeof pg_counters);
    return pg_crc(crc, pg_state.bytes, PG_STATE_BYTES);
}

int packgrad_save(packgrad_writer write, void *context) {
    const uint32_t crc = pg_state_crc();
    if (!write) return PACKGRAD_BAD_ARGUMENT;
    const int failed = write(context, pg_blob_header, sizeof pg_blob_header) ||
                       write(context, &pg_counters, sizeof pg_counters) ||
                       write(context, pg_state.bytes, PG_STATE_BYTES) || write(context, &crc, sizeof crc);
    return failed ? PACKGRAD_IO_FAILED : PACKGRAD_OK;
}

/* There is no room for a second copy, so the blob is read once to check it and again to take it. */
int packgrad_restore(packgrad_reader read, void *context) {
    const size_t end = PACKGRAD_BLOB_BYTES - sizeof(uint32_t);
    uint8_t piece[sizeof pg_blob_header];
    uint32_t crc = 0, stored_crc;
    if (!read) return PACKGRAD_BAD_ARGUMENT;
    for (size_t at = 0, count; at < end; at += count) {
        count = end - at < sizeof piece ? end - at : sizeof piece;
        if (read(context, at, piece, count)) return PACKGRAD_IO_FAILED;
        if (at == 0 && memcmp(piece, pg_blob_header, sizeof piece)) return PACKGRAD_WRONG_BLOB;
        crc = pg_crc(crc, piece, count);
    }
    if (read(context, end, &stored_crc, sizeof stored_crc)) return PACKGRAD_IO_FAILED;
    if (crc != stored_crc) return PACKGRAD_WRONG_BLOB;

    pg_backup_taken = 0; /* it belongs to the state that is replaced */
    const int failed = read(context, sizeof piece, &pg_counters, sizeof pg_counters) ||
                       read(context, sizeof piece + sizeof pg_counters, pg_state.bytes, PG_STATE_BYTES);
    return failed || pg_state_crc() != crc ? PACKGRAD_STATE_LOST : PACKGRAD_OK;
}
