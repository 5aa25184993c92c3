/* How values become codes, for both funnels' codecs. Include rules.h first. */

typedef struct {
    float low, high;
    int32_t at_ends; /* of a steady grid, if they are counted */
} pg_span;

/* code = round(value * factor / divisor - grid.zero), and the code then belongs to `grid`. */
typedef struct {
    float factor, divisor;
    pg_grid grid;
    float least; /* if positive, smaller values are raised to it */
} pg_mapping;

typedef struct {
    unsigned stochastic : 1;
    unsigned keep_scale : 1; /* the `fixed` mode */
    unsigned never_zero : 1; /* no value may round below one step, unless its whole group is 0 */
    unsigned steady : 1;     /* the grid is pg_steady_grid */
    unsigned reviews : 1;    /* and the values at its ends are counted */
    uint32_t key;            /* of the noise */
} pg_encoding;

#define PG_EMPTY_SPAN ((pg_span){HUGE_VALF, -HUGE_VALF, 0})

static inline float pg_span_magnitude(pg_span span) { return -span.low > span.high ? -span.low : span.high; }

/* How floats within `span` become the codes of the group at `first`. */
static inline void pg_map_values(const pg_tensor *t, int32_t first, pg_span span, const pg_encoding *how,
                                 pg_mapping *mapping) {
    mapping->grid = how->steady ? pg_steady_grid(t, first, span.low, span.high, span.at_ends)
                                : pg_choose_grid(t, first, span.low, span.high, how->stochastic, how->keep_scale);
    mapping->factor = 1.0f;
    mapping->divisor = mapping->grid.scale;
    mapping->least = how->never_zero && span.high > 0 ? mapping->grid.scale : 0.0f;
}

/* How codes at `scale` become the symmetric codes of `t`; 0 if their values overflow.
 * With `keep` they stay as they are if they fit. Otherwise they are requantized. */
static inline int pg_map_codes(const pg_tensor *t, pg_span span, float scale, int keep, const pg_encoding *how,
                               pg_mapping *mapping) {
    const float magnitude = pg_span_magnitude(span) * scale;
    const pg_mapping unchanged = {1.0f, 1.0f, {scale, 0}, 0.0f};
    *mapping = unchanged;
    if (!(magnitude <= PG_LARGEST)) return 0;
    if (!(keep && (float)pg_lowest_code(t) <= span.low && span.high <= (float)pg_highest_code(t))) {
        mapping->grid.scale = pg_symmetric_scale(magnitude, pg_highest_code(t), how->stochastic);
        mapping->factor = scale / mapping->grid.scale;
    }
    return 1;
}

static inline void pg_clear(const pg_tensor *t) {
    const intptr_t groups = (t->size - 1) / t->group + 1;
    float *scale = t->scale;
    memset(t->data, 0, (size_t)(t->size / 8 * t->stored_bits + (t->size % 8 * t->stored_bits + 7) / 8));
    for (intptr_t group = 0; scale && group < groups; group++) scale[group] = 1.0f;
    if (t->zero) memset(t->zero, 0, (size_t)groups * sizeof *t->zero);
}
