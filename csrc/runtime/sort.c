#include "runtime/sort.h"

#include <string.h>

enum { FEW_ITEMS = 48, MAX_DIGIT_BITS = 11 };

static void insertion_sort(v4d_keyed *items, int64_t count) {
    for (int64_t next = 1; next < count; next++) {
        v4d_keyed item = items[next];
        int64_t at = next;
        for (; at > 0 && items[at - 1].key > item.key; at--) {
            items[at] = items[at - 1];
        }
        items[at] = item;
    }
}

static void sort_by_digit(const v4d_keyed *from, v4d_keyed *to, int64_t count, int shift,
                          int bits) {
    int64_t starts[1 << MAX_DIGIT_BITS];
    uint64_t mask = (UINT64_C(1) << bits) - 1;
    memset(starts, 0, sizeof(int64_t) << bits);
    for (int64_t i = 0; i < count; i++) {
        starts[from[i].key >> shift & mask]++;
    }
    int64_t total = 0;
    for (uint64_t digit = 0; digit <= mask; digit++) {
        int64_t size = starts[digit];
        starts[digit] = total;
        total += size;
    }
    for (int64_t i = 0; i < count; i++) {
        to[starts[from[i].key >> shift & mask]++] = from[i];
    }
}

void v4d_sort(v4d_keyed *items, v4d_keyed *spare, int64_t count) {
    if (count <= FEW_ITEMS) {
        insertion_sort(items, count);
        return;
    }
    // Bits that are equal in all keys need no pass. A key made from a float32 has about 40.
    uint64_t varying = 0;
    for (int64_t i = 1; i < count; i++) {
        varying |= items[i].key ^ items[0].key;
    }
    int bits = count < 1 << MAX_DIGIT_BITS ? 8 : MAX_DIGIT_BITS;
    v4d_keyed *from = items;
    v4d_keyed *to = spare;
    while (varying) {
        int shift = __builtin_ctzll(varying);
        sort_by_digit(from, to, count, shift, bits);
        varying &= ~(((UINT64_C(1) << bits) - 1) << shift);
        v4d_keyed *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items) {
        memcpy(items, from, (size_t)count * sizeof(v4d_keyed));
    }
}

v4d_range v4d_find_key(const v4d_keyed *items, int64_t count, uint64_t key) {
    if (count == 0) {
        return (v4d_range){0};
    }
    // The two binary searches run together and without branches, so that their loads overlap.
    v4d_range found = {0};
    for (; count > 1; count -= count / 2) {
        found.begin += items[found.begin + count / 2 - 1].key < key ? count / 2 : 0;
        found.end += items[found.end + count / 2 - 1].key <= key ? count / 2 : 0;
    }
    found.begin += items[found.begin].key < key;
    found.end += items[found.end].key <= key;
    return found;
}
