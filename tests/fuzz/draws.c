#include "draws.h"

#include <float.h>
#include <math.h>

static const uint8_t *unread;
static size_t unread_count;
static uint64_t state;

static uint64_t random_bits(void) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 11;
}

void begin_draws(const uint8_t *bytes, size_t count) {
    unread = bytes;
    unread_count = count;
    state = 0;
    for (int seed_byte = 0; seed_byte < 3; seed_byte++) {
        const int byte = draw(256);
        state = state * 257 + (uint64_t)byte;
    }
}

int draw(int count) {
    if (unread_count == 0) {
        return any_below(count);
    }
    unread_count--;
    return *unread++ % count;
}

bool one_in(int count) {
    return draw(count) == count - 1;
}

int64_t draw_size(int64_t *budget) {
    static const int64_t edges[] = {8, 16, 32, 48, 64, 128, 256, 512, 1024, 2048, 4096};
    int64_t size = 1 + draw(6);
    if (one_in(4)) {
        size = DRAW_FROM(edges);
        size += draw(3) - 1;
    } else if (one_in(32)) {
        return 0;
    }
    size = size <= *budget ? size : *budget;
    *budget /= size;
    return size;
}

int64_t draw_giant_size(void) {
    const int exponent = 28 + draw(33);
    return ((int64_t)1 << exponent) + draw(3) - 1;
}

double draw_extreme(void) {
    static const double extremes[] = {
        0,       1,       0.5,     2,     90,    NAN,    INFINITY, DBL_MAX,      DBL_MIN,
        FLT_MAX, FLT_MIN, 65504,   1e-7,  1e7,   0x1p23, 0x1p24,   0x1p31,       0x1p32,
        0x1p53,  0x1p63,  0x1p-24, 1e-45, 1e155, 1e-155, 1e103,    DBL_TRUE_MIN, 1e-103};
    const double extreme = DRAW_FROM(extremes);
    return one_in(2) ? -extreme : extreme;
}

double uniform(double low, double high) {
    return low + (high - low) * ((double)random_bits() * 0x1p-53);
}

int any_below(int count) {
    return (int)((random_bits() >> 21) % (uint64_t)count);
}
