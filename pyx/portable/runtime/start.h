/* The state as it was exported. Its memory has no initializer, which would put its zeros in flash
 * and be out of reach for a reset. So the first call fills it. */

static uint8_t pg_started;

/* Only a firmware that streams has it. */
static struct {
    uint32_t pushes;    /* since the stream began, up to those that fill a window */
    uint8_t is_current; /* nothing has changed the weights or used the arena since the last of them */
} pg_stream;

static void pg_outdate_stream(void) {
    if (PACKGRAD_HOP) pg_stream.is_current = 0;
}

void packgrad_reset(void) {
    const float one = 1.0f;
    const uint8_t *from = pg_first_bytes.bytes;
    uint8_t *to = pg_state.bytes;
    for (const pg_stretch *stretch = pg_first_state; stretch->count; to += stretch++->count) {
        if (stretch->content == PG_ZEROS) memset(to, 0, (size_t)stretch->count);
        else if (stretch->content == PG_ONES)
            for (int32_t at = 0; at < stretch->count; at += 4) memcpy(to + at, &one, sizeof one);
        else {
            memcpy(to, from, (size_t)stretch->count);
            from += stretch->count;
        }
    }
    pg_counters = pg_first_counters;
    pg_backup_taken = 0;
    (void)pg_backup; /* an export without gradients has no other use of it */
    pg_outdate_stream();
    pg_started = 1;
}

static void pg_start(void) {
    if (!pg_started) packgrad_reset();
}
