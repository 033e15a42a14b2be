// The box type of rotated boxes: preparation and overlaps.
#include "geometry/cpu/rotated_boxes.h"

#include "runtime/integers.h"

// Each stage is a short loop over this many vectors, because a CPU can overlap the iterations of a
// short loop but not those of one long loop.
enum { STEP_VECTORS = RUN_PAIRS / LANES };

V4D_INLINE void store_heights(const box_set *set, int64_t first, const v4d_footprint *box,
                              vmask valid) {
    const real below = v4d_fraction_below(set->format);
    v_store(set->upright[UPRIGHT_Z] + first, box->z);
    v_store(set->upright[UPRIGHT_Z_SIZE] + first, box->z_size);
    v_store(set->upright[UPRIGHT_AREA] + first, box->rectangle[V4D_AREA]);
    if (set->skips_z_bounds) {
        return;
    }
    const vreal margin = v4d_bounds_margin(box->z, box->z_size);
    store_bounds(set, first, 2, box->z - (below * box->z_size + margin),
                 box->z + ((1 - below) * box->z_size + margin), valid);
}

V4D_INLINE void prepare_step(const box_set *set, int64_t begin, int64_t vectors) {
    v4d_footprint boxes[STEP_VECTORS];
    vmask valid[STEP_VECTORS];
    for (int64_t v = 0, first = begin; v < vectors; v++, first += LANES) {
        prefetch_sources(set, first + PREFETCH_BOXES);
        read_footprints(set, lanes_from(first).at, &boxes[v]);
    }
    for (int64_t v = 0; v < vectors; v++) {
        vreal *box = boxes[v].rectangle;
        valid[v] = v4d_reduce_rectangle(box) & boxes[v].allowed;
        for (int field = 0; !v_all(valid[v]) && field <= V4D_AREA; field++) {
            // measure_runs doesn't skip empty boxes, so their records get harmless values.
            box[field] = v_select(valid[v], box[field], v_splat(1));
        }
    }
    for (int64_t v = 0; v < vectors; v++) {
        vreal *box = boxes[v].rectangle;
        v4d_small_sincos(box[V4D_DEGREES], &box[V4D_SINE], &box[V4D_COSINE]);
    }
    for (int64_t v = 0, first = begin; v < vectors; v++, first += LANES) {
        const vreal *box = boxes[v].rectangle;
        store_records(set, first, V4D_RECTANGLE_FIELDS, box);
        for (int axis = 0; axis < 2; axis++) {
            vreal radius = v4d_rectangle_radius(box, axis);
            store_bounds(set, first, axis, box[V4D_X + axis] - radius, box[V4D_X + axis] + radius,
                         valid[v]);
        }
        if (set->format.shape == V4D_UPRIGHT_BOXES) {
            store_heights(set, first, &boxes[v], valid[v]);
        }
    }
}

void V4D_CPU(prepare_rotated)(const box_set *original, int64_t begin, int64_t end) {
    // With local copies, the compiler knows that no store changes these.
    const v4d_view source = *original->source;
    box_set set = *original;
    set.source = &source;
    for (int64_t first = begin; first < end; first += RUN_PAIRS) {
        prepare_step(&set, first, v4d_min(v4d_divide_up(end - first, LANES), STEP_VECTORS));
    }
}

bool V4D_CPU(enclose_rotated)(const box_set *set, int64_t box, box_shape *shape) {
    const double *record = set->records + box * V4D_RECTANGLE_FIELDS;
    const double width = 0.5 * record[V4D_WIDTH];
    const double height = 0.5 * record[V4D_HEIGHT];
    const bool is_upright = set->format.shape == V4D_UPRIGHT_BOXES;
    const double z_size = is_upright ? set->upright[UPRIGHT_Z_SIZE][box] : 1;
    const double z = is_upright ? set->upright[UPRIGHT_Z][box] : 0;
    *shape = (box_shape){
        {record[V4D_X], record[V4D_Y], z + (0.5 - v4d_fraction_below(set->format)) * z_size},
        {{width * record[V4D_COSINE], -width * record[V4D_SINE]},
         {height * record[V4D_SINE], height * record[V4D_COSINE]},
         {0, 0, 0.5 * z_size}},
        record[V4D_AREA] * z_size,
        record[V4D_AREA] * z_size,
    };
    return true;
}

static __attribute__((noinline)) void measure_poses(vreal poses[][V4D_POSE_FIELDS], int64_t vectors,
                                                    double *iou, double *ios) {
    v4d_span spans[STEP_VECTORS][4];
    vreal areas[STEP_VECTORS];
    for (int64_t v = 0; v < vectors; v++) {
        v4d_parallelogram_spans(v4d_pose_parallelogram(poses[v]), poses[v][V4D_HALF_Y], spans[v]);
    }
    for (int64_t v = 0; v < vectors; v++) {
        areas[v] = v4d_area_within_spans(spans[v], poses[v][V4D_HALF_X]);
    }
    for (int64_t v = 0; v < vectors && !ios; v++) {
        v_store(iou + v * LANES, v4d_pose_ratios(poses[v], areas[v]).iou);
    }
    for (int64_t v = 0; v < vectors && ios; v++) {
        const v4d_ratios ratios = v4d_pose_ratios(poses[v], areas[v]);
        v_store(iou + v * LANES, ratios.iou);
        v_store(ios + v * LANES, ratios.ios);
    }
}

static __attribute__((noinline, cold)) void
fix_extreme_poses(const box_set *first, const int64_t firsts[LANES], const box_set *second,
                  const int64_t seconds[LANES], vmask ordinary, vreal poses[]) {
    for (int lane = 0; lane < LANES; lane++) {
        if (!ordinary[lane]) {
            double boxes[2][V4D_EXACT_FIELDS];
            read_exactly(first, firsts[lane], boxes[0]);
            read_exactly(second, seconds[lane], boxes[1]);
            double pose[V4D_POSE_FIELDS];
            v4d_extreme_rectangle_pose(boxes[0], boxes[1], pose);
            for (int field = 0; field < V4D_POSE_FIELDS; field++) {
                poses[field][lane] = pose[field];
            }
        }
    }
}

/// Finds the poses of a vector of pairs. Returns a bit for each that is too extreme to give an IoS.
V4D_INLINE unsigned pose_pairs(const box_set *first, const box_set *second, const pair_batch *batch,
                               int64_t pair, vreal poses[V4D_POSE_FIELDS]) {
    const double *firsts[LANES];
    const double *seconds[LANES];
    find_records(first->records, V4D_RECTANGLE_FIELDS, batch->first + pair, firsts);
    find_records(second->records, V4D_RECTANGLE_FIELDS, batch->second + pair, seconds);
    vreal a[V4D_RECTANGLE_FIELDS];
    vreal b[V4D_RECTANGLE_FIELDS];
    v_load_records(firsts, V4D_RECTANGLE_FIELDS, a);
    v_load_records(seconds, V4D_RECTANGLE_FIELDS, b);
    v4d_rectangle_pose(a, b, poses);
    const vmask ordinary = v4d_ordinary_for_ios(a, b);
    if (v_all(ordinary)) {
        return 0;
    }
    if (batch->wanted == PAIR_IOU) {
        fix_extreme_poses(first, batch->first + pair, second, batch->second + pair,
                          v4d_ordinary_for_iou(a, b), poses);
    }
    return lanes_of(~ordinary, batch->count - pair);
}

/// Converts each pair's IoS to the IoF or the area, whichever is wanted.
static void convert_ios(const box_set *first, const box_set *second, pair_batch *batch) {
    for (int pair = 0; pair < batch->count; pair++) {
        if (batch->ios[pair] == V4D_EXTREME_PAIR) {
            double boxes[2][V4D_EXACT_FIELDS];
            read_exactly(first, batch->first[pair], boxes[0]);
            read_exactly(second, batch->second[pair], boxes[1]);
            batch->value[pair] =
                v4d_extreme_rectangle_overlap(boxes[0], boxes[1], (v4d_overlap_mode)batch->wanted);
            continue;
        }
        const double *a = first->records + batch->first[pair] * V4D_RECTANGLE_FIELDS;
        const double *b = second->records + batch->second[pair] * V4D_RECTANGLE_FIELDS;
        batch->value[pair] = v4d_convert_ios(a, b, batch->ios[pair], batch->wanted == PAIR_IOF);
    }
}

void V4D_CPU(measure_rotated)(const box_set *first, const box_set *second, pair_batch *batch) {
    vreal poses[STEP_VECTORS][V4D_POSE_FIELDS];
    fill_last_vector(batch);
    for (int64_t step = 0; step < batch->count; step += RUN_PAIRS) {
        int64_t vectors = v4d_min(v4d_divide_up(batch->count - step, LANES), STEP_VECTORS);
        uint64_t extremes = 0;
        for (int64_t v = 0; v < vectors; v++) {
            const uint64_t lanes = pose_pairs(first, second, batch, step + v * LANES, poses[v]);
            extremes |= lanes << v * LANES;
        }
        measure_poses(poses, vectors, batch->value + step, batch->ios + step);
        for (; extremes; extremes &= extremes - 1) {
            batch->ios[step + __builtin_ctzll(extremes)] = V4D_EXTREME_PAIR;
        }
    }
    if (batch->wanted == PAIR_IOF || batch->wanted == PAIR_INTERSECTION) {
        convert_ios(first, second, batch);
    }
}

/// The boxes of a run, a vector at a time.
typedef struct run_lanes {
    vreal boxes[STEP_VECTORS][V4D_RECTANGLE_FIELDS];
    const box_set *set;
    int64_t first, vectors;
    bool ordinary; ///< whether every box, paired with itself, passes v4d_ordinary_for_iou
} run_lanes;

static void load_run(const box_set *columns, const run_list *runs, run_lanes *run) {
    run->vectors = v4d_divide_up(runs->length, LANES);
    run->set = columns;
    run->first = runs->column;
    run->ordinary = true;
    for (int64_t v = 0, column = runs->column; v < run->vectors; v++, column += LANES) {
        const double *records[LANES];
        find_records(columns->records, V4D_RECTANGLE_FIELDS, lanes_from(column).at, records);
        v_load_records(records, V4D_RECTANGLE_FIELDS, run->boxes[v]);
        run->ordinary &= v_all(v4d_ordinary_for_iou(run->boxes[v], run->boxes[v]));
    }
}

V4D_INLINE void pose_run(const box_set *rows, int64_t row, const run_lanes *run,
                         vreal poses[][V4D_POSE_FIELDS]) {
    vreal box[V4D_RECTANGLE_FIELDS];
    for (int field = 0; field < V4D_RECTANGLE_FIELDS; field++) {
        box[field] = v_splat(rows->records[row * V4D_RECTANGLE_FIELDS + field]);
    }
    for (int64_t v = 0; v < run->vectors; v++) {
        v4d_rectangle_pose(box, run->boxes[v], poses[v]);
    }
    // Two boxes that are each ordinary make an ordinary pair.
    if (run->ordinary && v_all(v4d_ordinary_for_iou(box, box))) {
        return;
    }
    int64_t firsts[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        firsts[lane] = row;
    }
    for (int64_t v = 0; v < run->vectors; v++) {
        fix_extreme_poses(rows, firsts, run->set, lanes_from(run->first + v * LANES).at,
                          v4d_ordinary_for_iou(box, run->boxes[v]), poses[v]);
    }
}

static void measure_runs(const box_set *rows, const box_set *columns, const run_list *runs) {
    run_lanes run;
    load_run(columns, runs, &run);
    const uint64_t all = UINT64_MAX >> (RUN_PAIRS - runs->length);
    _Alignas(vreal) double iou[RUN_PAIRS] = {0};
    for (int i = 0; i < runs->count; i++) {
        vreal poses[STEP_VECTORS][V4D_POSE_FIELDS];
        pose_run(rows, runs->rows[i], &run, poses);
        measure_poses(poses, run.vectors, iou, NULL);
        for (uint64_t misses = all & ~runs->hits[i]; misses; misses &= misses - 1) {
            iou[__builtin_ctzll(misses)] = 0;
        }
        store_reals(runs->results[i], runs->dtype, iou, runs->length);
    }
}

const box_type V4D_CPU(rotated_boxes) = {
    .axes = 2,
    .record_doubles = V4D_RECTANGLE_FIELDS,
    .gradient_doubles = V4D_RECTANGLE_FIELDS,
    .task_pairs = 4096,
    .task_boxes = 1024,
    .prepare = V4D_CPU(prepare_rotated),
    .enclose = V4D_CPU(enclose_rotated),
    .measure = V4D_CPU(measure_rotated),
    .measure_runs = measure_runs,
    .differentiate = V4D_CPU(differentiate_rotated),
};
