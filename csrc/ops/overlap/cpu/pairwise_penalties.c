// The matrix of GIoU or DIoU, and its gradients. Every pair has a penalty, so the matrix is handled
// in dense blocks. One set's boxes lie along the lanes of vectors, and the other's are taken in
// turn.
#include "geometry/cpu/outlines.h"
#include "ops/overlap/cpu/backward_steps.h"
#include "ops/overlap/cpu/passes.h"
#include "runtime/integers.h"
#include "runtime/threads.h"

enum { BLOCK_VECTORS = CHUNK_BOXES / LANES };

/// The pairs of a chunk, which lies along the lanes, and of up to a chunk of the other set.
typedef struct block {
    v4d_overlap_mode mode;
    int side; ///< which of the problem's two sets the chunk is from
    const box_set *chunk, *other;
    int64_t begin, count;                ///< within the other set
    v4d_outline outlines[BLOCK_VECTORS]; ///< of the chunk
} block;

/// A number for each pair of a block, by the other set's box and then the chunk's.
typedef double block_values[CHUNK_BOXES][CHUNK_BOXES];

static void outline_chunk(block *b) {
    for (int64_t first = 0; first < b->chunk->count; first += LANES) {
        outlined_boxes boxes;
        V4D_CPU(outline_boxes)(b->chunk, first, b->mode, &boxes);
        b->outlines[first / LANES] = boxes.outline;
    }
}

V4D_INLINE void repeat_lane(const v4d_outline *outlines, int lane, v4d_outline *repeated) {
    for (int field = 0; field < V4D_OUTLINE_FIELDS; field++) {
        repeated->fields[field] = v_splat(outlines->fields[field][lane]);
    }
}

/// Queues the pairs of one box of the other set whose bounds intersect. With `weights`, it skips
/// those whose weight is 0. Returns whether the batch has no room for another box.
V4D_INLINE bool queue_pairs(const block *b, int64_t box, const double *weights, pair_batch *batch) {
    const int axes = b->chunk->type->axes;
    const probe bounds = probe_of(b->other, axes, b->begin + box);
    int64_t *along = b->side ? batch->second : batch->first;
    int64_t *others = b->side ? batch->first : batch->second;
    int count = batch->count;
    for (uint64_t hits = scan_bounds(&b->chunk->bounds, axes, &bounds, 0, b->chunk->count); hits;
         hits &= hits - 1) {
        along[count] = __builtin_ctzll(hits);
        others[count] = b->begin + box;
        batch->grad_result[count] = weights ? weights[along[count]] : 1;
        count += batch->grad_result[count] != 0;
    }
    batch->count = count;
    return count > BATCH_PAIRS - CHUNK_BOXES;
}

/// `weights` may be NULL. Otherwise a pair whose weight is 0 gets an IoU of 0.
static void find_iou(const block *b, block_values weights, block_values iou) {
    const box_set *sets[2] = {b->side ? b->other : b->chunk, b->side ? b->chunk : b->other};
    pair_batch batch;
    batch.count = 0;
    batch.wanted = PAIR_IOU;
    const int64_t *along = b->side ? batch.second : batch.first;
    const int64_t *others = b->side ? batch.first : batch.second;
    memset(iou, 0, (size_t)b->count * sizeof iou[0]);
    for (int64_t box = 0; box < b->count; box++) {
        if (queue_pairs(b, box, weights ? weights[box] : NULL, &batch) || box == b->count - 1) {
            sets[0]->type->measure(sets[0], sets[1], &batch);
            for (int pair = 0; pair < batch.count; pair++) {
                iou[others[pair] - b->begin][along[pair]] = batch.value[pair];
            }
            batch.count = 0;
        }
    }
}

static void subtract_penalties(const block *b, block_values values) {
    outlined_boxes others;
    for (int64_t box = 0; box < b->count; box++) {
        if (box % LANES == 0) {
            V4D_CPU(outline_boxes)(b->other, b->begin + box, b->mode, &others);
        }
        v4d_outline repeated;
        repeat_lane(&others.outline, (int)(box % LANES), &repeated);
        for (int64_t first = 0; first < b->chunk->count; first += LANES) {
            const vreal iou = v_load(values[box] + first);
            v_store(values[box] + first,
                    iou - V4D_CPU(find_penalty)(b->mode, b->chunk->format, &repeated,
                                                &b->outlines[first / LANES], iou));
        }
    }
}

typedef struct forward_job {
    const v4d_overlap_problem *problem;
    const box_set *sets;
    int side;
    int64_t chunks; ///< of that side
} forward_job;

static void run_block(const void *argument, int64_t task, int worker) {
    (void)worker;
    const forward_job *job = argument;
    const int side = job->side;
    const int64_t begins[2] = {task % job->chunks * CHUNK_BOXES, task / job->chunks * CHUNK_BOXES};
    box_chunk chunks[2];
    V4D_CPU(prepare_chunk)(&job->sets[side], begins[0], job->sets[side].count, &chunks[0]);
    V4D_CPU(prepare_chunk)(&job->sets[!side], begins[1], job->sets[!side].count, &chunks[1]);
    block b = {job->problem->mode, side, &chunks[0].set, &chunks[1].set,
               .count = chunks[1].set.count};
    outline_chunk(&b);
    _Alignas(vreal) block_values values;
    find_iou(&b, NULL, values);
    subtract_penalties(&b, values);
    const v4d_view *matrix = &job->problem->result;
    for (int64_t box = 0; box < b.count; box++) {
        char *to = matrix->data + begins[0] * matrix->strides[side] +
                   (begins[1] + box) * matrix->strides[!side];
        if (matrix->strides[side] == matrix->item_bytes) {
            store_reals(to, matrix->dtype, values[box], b.chunk->count);
            continue;
        }
        for (int64_t i = 0; i < b.chunk->count; i++) {
            v4d_write_float(to + i * matrix->strides[side], matrix->dtype, values[box][i]);
        }
    }
}

static void run_forward(const v4d_call *call, const v4d_overlap_problem *item,
                        const matrix_memory *memory) {
    const int64_t *sizes = item->result.shape;
    // The columns are better, as their results are adjacent, unless they are too few to fill
    // vectors.
    const int side = sizes[1] >= v4d_min(sizes[0], CHUNK_BOXES / 2);
    const forward_job job = {item, memory->sets, side, v4d_divide_up(sizes[side], CHUNK_BOXES)};
    const int64_t tasks = job.chunks * v4d_divide_up(sizes[!side], CHUNK_BOXES);
    const int64_t worthwhile = sizes[0] * sizes[1] / memory->sets[0].type->task_pairs;
    v4d_parallel_for(call, v4d_workers(call, v4d_min(tasks, worthwhile)), tasks, run_block, &job);
}

const matrix_pass V4D_CPU(penalised_forward) = {NULL, run_forward};

/// Adds the gradient of the outline's fields, times `factor`, in the given lanes.
V4D_INLINE void add_fields(const v4d_outline *gradient, vreal factor, vmask lanes,
                           v4d_outline *sum) {
    for (int field = 0; field < V4D_OUTLINE_FIELDS; field++) {
        sum->fields[field] += v_select(lanes, factor * gradient->fields[field], v_splat(0));
    }
}

/// Adds the penalties' gradients for one box of the other set, and turns its weights into those of
/// the IoUs. Each lane of `of_box` gets a part of that box's gradient.
static void backprop_box(const block *b, const v4d_outline *box, const double *iou, double *weights,
                         v4d_outline of_chunk[], v4d_outline *of_box) {
    for (int64_t first = 0; first < b->chunk->count; first += LANES) {
        const vreal weight = v_load(weights + first);
        if (!v_any(weight != 0)) {
            continue;
        }
        v4d_pair_penalty penalty;
        V4D_CPU(differentiate_penalty)(b->mode, b->chunk->format, box, &b->outlines[first / LANES],
                                       iou ? v_load(iou + first) : v_splat(0), &penalty);
        const vmask lanes = penalty.has_gradient & (weight != 0);
        const vreal factor = -weight * penalty.magnification;
        add_fields(&penalty.grads[0], factor, lanes, of_box);
        add_fields(&penalty.grads[1], factor, lanes, &of_chunk[first / LANES]);
        v_store(weights + first, weight * penalty.by_iou);
    }
}

static void add_to_boxes(const box_set *set, int64_t first, v4d_overlap_mode mode,
                         outlined_boxes *boxes, const v4d_outline *gradient, double *rows) {
    const vmask finite = v4d_outline_is_finite(mode, set->type->axes, &boxes->outline);
    V4D_CPU(add_outline_gradients)(set, first, mode, boxes, gradient, v_splat(1), finite, rows);
}

/// `iou` is NULL for DIoU. `rows` are the other set's gradients, or NULL.
static void backprop_penalties(const block *b, block_values iou, block_values weights,
                               v4d_outline of_chunk[], double *rows) {
    for (int64_t first = 0; first < b->count; first += LANES) {
        outlined_boxes others;
        V4D_CPU(outline_boxes)(b->other, b->begin + first, b->mode, &others);
        v4d_outline of_others = {0};
        for (int lane = 0; lane < LANES && first + lane < b->count; lane++) {
            v4d_outline box;
            repeat_lane(&others.outline, lane, &box);
            v4d_outline parts = {0};
            backprop_box(b, &box, iou ? iou[first + lane] : NULL, weights[first + lane], of_chunk,
                         &parts);
            for (int field = 0; rows && field < V4D_OUTLINE_FIELDS; field++) {
                double sum = 0;
                for (int part = 0; part < LANES; part++) {
                    sum += parts.fields[field][part];
                }
                of_others.fields[field][lane] = sum;
            }
        }
        if (rows) {
            add_to_boxes(b->other, b->begin + first, b->mode, &others, &of_others, rows);
        }
    }
}

static void backprop_overlaps(const block *b, block_values weights, gradient_sums sums) {
    pair_batch batch;
    batch.count = 0;
    for (int64_t box = 0; box < b->count; box++) {
        if (queue_pairs(b, box, weights[box], &batch) || box == b->count - 1) {
            add_gradients(b->side ? b->other : b->chunk, b->side ? b->chunk : b->other, &batch,
                          false, V4D_IOU, sums);
        }
    }
}

void V4D_CPU(add_penalised_gradients)(const v4d_overlap_problem *problem, int side,
                                      const box_set *chunk, int64_t begin, const box_set *other,
                                      gradient_sums sums) {
    const v4d_view *grad = &problem->result;
    block b = {problem->mode, side, chunk, other, .begin = 0};
    outline_chunk(&b);
    v4d_outline of_chunk[BLOCK_VECTORS] = {0};
    for (; b.begin < other->count; b.begin += CHUNK_BOXES) {
        b.count = v4d_min(other->count - b.begin, CHUNK_BOXES);
        _Alignas(vreal) block_values weights;
        _Alignas(vreal) block_values iou;
        memset(weights, 0, (size_t)b.count * sizeof weights[0]);
        for (int64_t box = 0; box < b.count; box++) {
            const char *from =
                grad->data + begin * grad->strides[side] + (b.begin + box) * grad->strides[!side];
            load_reals(weights[box], from, grad->dtype, grad->strides[side], chunk->count);
        }
        if (v4d_is_giou(b.mode)) {
            find_iou(&b, weights, iou);
        }
        backprop_penalties(&b, v4d_is_giou(b.mode) ? iou : NULL, weights, of_chunk,
                           sums.rows[!side]);
        backprop_overlaps(&b, weights, sums);
    }
    for (int64_t first = 0; sums.rows[side] && first < chunk->count; first += LANES) {
        outlined_boxes boxes;
        V4D_CPU(outline_boxes)(chunk, first, b.mode, &boxes);
        add_to_boxes(chunk, first, b.mode, &boxes, &of_chunk[first / LANES], sums.rows[side]);
    }
}
