// Choices, read from the fuzzer's bytes. Where those end, and for bulk, a generator takes over.
#ifndef V4D_FUZZ_DRAWS_H
#define V4D_FUZZ_DRAWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void begin_draws(const uint8_t *bytes, size_t count);

/// From 0 to `count` - 1, for a count of up to 256.
int draw(int count);

#define DRAW_FROM(array) (array)[draw((int)(sizeof(array) / sizeof *(array)))]

/// Never for a byte of 0, so that shrinking an input leads to a plain call.
bool one_in(int count);

/// Mostly small, or next to the size of a vector or block. Divides the budget by what it gives.
int64_t draw_size(int64_t *budget);

/// So large that only an expanded or empty tensor can have it.
int64_t draw_giant_size(void);

/// Non-finite, at a limit of some dtype, or a number to which code compares.
double draw_extreme(void);

/// These two take no bytes.
double uniform(double low, double high);
int any_below(int count);

#endif
