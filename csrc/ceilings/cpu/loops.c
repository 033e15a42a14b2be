// Each loop saturates one resource: the FMA units, L1 or memory. The loops compute nothing useful,
// so `volatile` keeps the compiler from removing them.
#include "ceilings/ceilings.h"
#include "simd/cpu/vectors.h"

// As many independent sums as fit in registers. That exceeds the FMA's latency times its ports.
#if defined(V4D_NEON) || (defined(V4D_X86) && V4D_VECTOR_BYTES == 64)
enum { CHAINS = 24 };
#else
enum { CHAINS = 14 };
#endif

// This is a quarter of the smallest L1 cache in current CPUs.
enum { CACHED_BYTES = 8192 };

typedef vint32 any_bytes __attribute__((may_alias));

// NOLINTBEGIN(bugprone-macro-parentheses): `vector` is a type.
#define MULTIPLY_ADD(name, vector, lanes)                                                          \
    static void name(int64_t count) {                                                              \
        volatile vector opaque = (vector){0} + 1;                                                  \
        const vector one = opaque;                                                                 \
        vector sums[CHAINS];                                                                       \
        _Pragma("GCC unroll 24") for (int chain = 0; chain < CHAINS; chain++) {                    \
            sums[chain] = opaque;                                                                  \
        }                                                                                          \
        for (int64_t done = 0; done < count; done += (int64_t)CHAINS * (lanes)) {                  \
            _Pragma("GCC unroll 24") for (int chain = 0; chain < CHAINS; chain++) {                \
                sums[chain] = sums[chain] * one + one;                                             \
            }                                                                                      \
        }                                                                                          \
        _Pragma("GCC unroll 24") for (int chain = 0; chain < CHAINS; chain++) {                    \
            opaque = sums[chain];                                                                  \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

MULTIPLY_ADD(multiply_add_floats, vfloat, FLOAT_LANES)
MULTIPLY_ADD(multiply_add_doubles, vdouble, DOUBLE_LANES)

/// Loads every aligned vector in the range, and skips the unaligned bytes at either end.
static void load(const char *memory, int64_t bytes) {
    const int64_t width = sizeof(any_bytes);
    const int64_t first = (int64_t)(-(uintptr_t)memory % sizeof(any_bytes));
    V4D_UNROLL(16)
    for (int64_t at = first; at <= bytes - width; at += width) {
        any_bytes loaded = *(const volatile any_bytes *)(memory + at);
        (void)loaded;
    }
}

static void load_from_cache(int64_t bytes) {
    _Alignas(any_bytes) char cached[CACHED_BYTES] = {0};
    for (int64_t done = 0; done < bytes; done += CACHED_BYTES) {
        load(cached, CACHED_BYTES);
    }
}

void V4D_CPU(ceiling)(v4d_ceiling ceiling, int64_t amount, char *memory) {
    switch (ceiling) {
    case V4D_FLOAT32_FMAS:
        multiply_add_floats(amount);
        break;
    case V4D_FLOAT64_FMAS:
        multiply_add_doubles(amount);
        break;
    case V4D_CACHED_LOADS:
        load_from_cache(amount);
        break;
    case V4D_MEMORY_READS:
        load(memory, amount);
        break;
    case V4D_MEMORY_FILLS:
        memset(memory, 0, (size_t)amount);
        break;
    }
}
