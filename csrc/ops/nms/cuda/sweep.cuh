// Decides which boxes of one chunk are kept, given which of them would suppress which.
#pragma once

#include "geometry/cuda/ranking.cuh"

namespace {

using namespace v4d::cuda;

using Word = unsigned long long;
/// A chunk has 64 words of boxes, so that `used_words` can have a bit for each word.
constexpr int WORD_BITS = 64, CHUNK_BOXES = WORD_BITS * WORD_BITS, SWEEP_THREADS = 512;

/// What suppresses, or could suppress, one box of a chunk.
struct Suppressors {
    /// The `mark_of` a kept box of an earlier chunk that suppresses it, or 0 if there is none.
    Word suppressed;
    Word used_words;
    Word earlier[WORD_BITS]; ///< the earlier boxes of its chunk that suppress it if they are kept
};

/// The boxes that have been kept so far.
struct Kept {
    int64_t *count, *ranks, *indices;
    int64_t *suppressors; ///< for every box, by its own index, or NULL if they aren't wanted
};

/// For the box at this place among the kept ones. Earlier boxes have greater marks. It is its own
/// inverse.
__device__ inline Word mark_of(Word place) {
    return ~place;
}

__device__ inline Word bit_of(int64_t box) {
    return Word{1} << (box % WORD_BITS);
}

enum class Decision : uint8_t { KEEP, SUPPRESS, WAIT };

__device__ inline Decision decision_for(const Suppressors &box, const Word *kept,
                                        const Word *undecided) {
    Decision decision = Decision::KEEP;
    for (Word words = box.used_words; words; words &= words - 1) {
        const int word = v4d_lowest_bit(words);
        if (box.earlier[word] & kept[word]) {
            return Decision::SUPPRESS;
        }
        decision = box.earlier[word] & undecided[word] ? Decision::WAIT : decision;
    }
    return decision;
}

/// Each round decides every box with a kept suppressor or no undecided one. The longest chain of
/// suppressors thus sets the number of rounds: a few, where a serial sweep takes one for each box.
__device__ inline void decide(const Suppressors *suppressors, int64_t count, Word *kept,
                              Word *undecided) {
    __shared__ Decision decisions[CHUNK_BOXES];
    for (bool waiting = true; waiting;) {
        for (const int64_t box : block_items(count)) {
            const bool pending = undecided[box / WORD_BITS] & bit_of(box);
            decisions[box] =
                pending ? decision_for(suppressors[box], kept, undecided) : Decision::SUPPRESS;
        }
        __syncthreads();
        waiting = false;
        for (const int64_t word : block_items(v4d_divide_up(count, WORD_BITS))) {
            for (Word boxes = undecided[word]; boxes; boxes &= boxes - 1) {
                const int bit = v4d_lowest_bit(boxes);
                const Decision decision = decisions[word * WORD_BITS + bit];
                kept[word] |= decision == Decision::KEEP ? bit_of(bit) : 0;
                undecided[word] &= decision == Decision::WAIT ? ~Word{0} : ~bit_of(bit);
            }
            waiting = waiting || undecided[word];
        }
        waiting = __syncthreads_or(waiting);
    }
}

/// The index of the first kept box that suppresses one of the chunk, or else of that box itself.
__device__ inline int64_t first_suppressor(const Suppressors &box, const Word *kept,
                                           const Ranked *chunk, int64_t own, const Kept &all) {
    if (box.suppressed) {
        return all.indices[mark_of(box.suppressed)];
    }
    for (Word words = box.used_words; words; words &= words - 1) {
        const int word = v4d_lowest_bit(words);
        if (const Word both = box.earlier[word] & kept[word]) {
            return chunk[word * WORD_BITS + v4d_lowest_bit(both)].index;
        }
    }
    return chunk[own].index;
}

/// Runs as one block. Decides the chunk from rank `begin` on, and appends its kept boxes to `all`.
__global__ void __launch_bounds__(SWEEP_THREADS)
    sweep(const Suppressors *suppressors, const Ranked *order, int64_t begin, int64_t count,
          Kept all) {
    __shared__ Word kept[WORD_BITS];
    __shared__ Word undecided[WORD_BITS];
    __shared__ int64_t offsets[WORD_BITS];
    for (const int64_t word : block_items(WORD_BITS)) {
        kept[word] = undecided[word] = 0;
    }
    __syncthreads();
    for (const int64_t box : block_items(count)) {
        if (!suppressors[box].suppressed) {
            atomicOr(undecided + box / WORD_BITS, bit_of(box));
        }
    }
    __syncthreads();
    decide(suppressors, count, kept, undecided);
    if (thread_in_block() == 0) {
        int64_t total = begin == 0 ? 0 : *all.count;
        for (int word = 0; word < WORD_BITS; word++) {
            offsets[word] = total;
            total += __popcll(kept[word]);
        }
        *all.count = total;
    }
    __syncthreads();
    for (const int64_t box : block_items(count)) {
        const Word word = kept[box / WORD_BITS];
        if (word & bit_of(box)) {
            const int64_t place = offsets[box / WORD_BITS] + __popcll(word & (bit_of(box) - 1));
            all.ranks[place] = begin + box;
            all.indices[place] = order[begin + box].index;
        }
        if (all.suppressors) {
            all.suppressors[order[begin + box].index] =
                first_suppressor(suppressors[box], kept, order + begin, box, all);
        }
    }
}

} // namespace
