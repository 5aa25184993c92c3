/* Independent chains of multiply-adds in registers: all that a core can do. Returns their count. */
typedef float vector __attribute__((vector_size(sizeof(float) * LANES)));
enum { CHAINS = 12 };

long multiply_adds(long rounds, float *sink) {
    vector sums[CHAINS], factor = (vector){0} + sink[0], term = (vector){0} + sink[1];
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = term * (float)chain;
    for (long round = 0; round < rounds; round++)
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + term;
    for (int chain = 0; chain < CHAINS; chain++)
        for (int lane = 0; lane < LANES; lane++) sink[0] += sums[chain][lane];
    return rounds * CHAINS * LANES;
}
