// The box type of upright boxes, which multiplies the overlap of the footprints by that along z.
#include "geometry/cpu/rotated_boxes.h"

static __attribute__((noinline, cold)) void measure_extremes(const box_set *first,
                                                             const box_set *second,
                                                             pair_batch *batch, int pair,
                                                             unsigned lanes, vreal shared_height) {
    for (; lanes; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        v4d_upright_pair boxes;
        read_upright_pair(first, second, batch, pair + lane, shared_height[lane], &boxes);
        batch->value[pair + lane] =
            v4d_extreme_upright_overlap(&boxes, (v4d_overlap_mode)batch->wanted);
    }
}

/// Leaves in `ios` that of the footprints, or 0 if the heights don't overlap.
static void measure(const box_set *first, const box_set *second, pair_batch *batch) {
    const pair_value wanted = batch->wanted;
    batch->wanted = PAIR_IOS;
    V4D_CPU(measure_rotated)(first, second, batch);
    batch->wanted = wanted;
    for (int pair = 0; pair < batch->count; pair += LANES) {
        vreal areas[2];
        const v4d_vertical vertical = load_vertical(first, second, batch, pair, areas);
        const vreal shared_height = v4d_shared_height(&vertical);
        vreal ios = v_select(v4d_heights_are_ordinary(&vertical), v_load(batch->ios + pair),
                             v_splat(V4D_EXTREME_PAIR));
        ios = v_select(shared_height > 0, ios, v_splat(0));
        v_store(batch->ios + pair, ios);
        if (wanted == PAIR_IOS) {
            continue;
        }
        const vreal value = v4d_upright_result((v4d_overlap_mode)wanted, &vertical, areas, ios);
        v_store(batch->value + pair, v_select(ios > 0, value, v_splat(0)));
        const unsigned extremes = lanes_of(ios < 0, batch->count - pair);
        if (extremes) {
            measure_extremes(first, second, batch, pair, extremes, shared_height);
        }
    }
}

const box_type V4D_CPU(upright_boxes) = {
    .axes = 3,
    .record_doubles = V4D_RECTANGLE_FIELDS,
    .gradient_doubles = V4D_RECTANGLE_FIELDS,
    .task_pairs = 4096,
    .task_boxes = 1024,
    .prepare = V4D_CPU(prepare_rotated),
    .enclose = V4D_CPU(enclose_rotated),
    .measure = measure,
    .differentiate = V4D_CPU(differentiate_upright),
};
