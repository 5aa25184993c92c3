/* Anomaly scores, and a threshold that is renewed in constant memory.
 *
 * The bits of a positive float rise with its logarithm, so their upper part names a bin of a
 * histogram. When the scores outgrow the bins, neighbours are merged. Order does not matter. */

#define PG_BINS 64
/* Every field stays below this, as the elements of its tensor must. A key is half a float's bits. */
#define PG_MOST_NOTED 0x3FFFFFFF

typedef struct {
    int32_t noted, shift;    /* a key's bin is (key >> shift) - (lowest >> shift) */
    int32_t lowest, highest; /* of the keys of all scores above 0 */
    int32_t bins[PG_BINS];
} pg_histogram;

static pg_histogram *pg_normal_scores(void) { return (pg_histogram *)(void *)pg_tensor_at(PG_SLOT_COUNTS).data; }

int packgrad_score(const packgrad_reading *x, float *score) {
    return pg_infer(pg_has_learned() ? &pg_scoring : &pg_first_scoring, x, score, 1);
}

float packgrad_threshold(void) {
    pg_start();
    return *pg_floats_at(PG_SLOT_THRESHOLD);
}

static void pg_make_room(pg_histogram *h, int32_t key) {
    const int32_t lowest = pg_least(h->lowest, key), highest = h->highest > key ? h->highest : key;
    int32_t shift = h->shift, old[PG_BINS];
    while ((highest >> shift) - (lowest >> shift) >= PG_BINS) shift++;
    memcpy(old, h->bins, sizeof old);
    memset(h->bins, 0, sizeof old);
    for (int32_t bin = 0; bin < PG_BINS; bin++)
        if (old[bin]) h->bins[((((h->lowest >> h->shift) + bin) >> (shift - h->shift)) - (lowest >> shift)) & (PG_BINS - 1)] += old[bin];
    h->lowest = lowest;
    h->highest = highest;
    h->shift = shift;
}

int packgrad_note_normal(float score) {
    pg_start();
    pg_histogram *h = pg_normal_scores();
    int32_t key;
    if (!(score >= 0 && pg_is_finite(score))) return PACKGRAD_BAD_ARGUMENT;
    if (h->noted == PG_MOST_NOTED) return PACKGRAD_OK;
    h->noted++;
    memcpy(&key, &score, sizeof key);
    key = score > 0 ? key / 2 : 0;
    if (key == 0) return PACKGRAD_OK; /* it lies below all bins, and would only stretch them */
    if (h->highest == 0) h->lowest = h->highest = key;
    if (key < h->lowest || key > h->highest) pg_make_room(h, key);
    h->bins[((key >> h->shift) - (h->lowest >> h->shift)) & (PG_BINS - 1)]++;
    return PACKGRAD_OK;
}

int packgrad_renew_threshold(float quantile) {
    pg_start();
    pg_histogram *h = pg_normal_scores();
    if (!(quantile >= 0 && quantile <= 1)) return PACKGRAD_BAD_ARGUMENT;
    if (h->noted == 0) return PACKGRAD_NO_SAMPLES;
    /* From the top down, until so many scores lie above. Within a bin they count as evenly spread. */
    float above = (1 - quantile) * (float)h->noted;
    int32_t bits = 0;
    for (int32_t bin = PG_BINS - 1; bin >= 0; above -= (float)h->bins[bin--]) {
        if (h->bins[bin] == 0 || above > (float)h->bins[bin]) continue;
        const int32_t start = ((h->lowest >> h->shift) + bin) << h->shift;
        const int32_t low = start > h->lowest ? start : h->lowest, high = pg_least(start + (1 << h->shift) - 1, h->highest);
        bits = 2 * (high - (int32_t)((float)(high - low) * above / (float)h->bins[bin])) + 1;
        break;
    }
    memcpy(pg_tensor_at(PG_SLOT_THRESHOLD).data, &bits, sizeof bits);
    memset(h, 0, sizeof *h);
    return PACKGRAD_OK;
}
