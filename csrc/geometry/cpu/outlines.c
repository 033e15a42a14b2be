#include "geometry/cpu/outlines.h"

#include "geometry/cpu/boxes_3d.h"
#include "geometry/cpu/rotated_boxes.h"

void V4D_CPU(outline_boxes)(const box_set *set, int64_t first, v4d_overlap_mode mode,
                            outlined_boxes *boxes) {
    const lane_indices indices = lanes_from(first);
    if (set->format.shape != V4D_SOLIDS) {
        read_footprints(set, indices.at, &boxes->footprint.given);
        v4d_outline_footprint(mode, set->format, &boxes->footprint, &boxes->outline);
        return;
    }
    if (v4d_has_quaternion(set->format)) {
        read_rows(set, indices.at, V4D_QUATERNION_NUMBERS, boxes->solid.numbers);
    } else {
        load_corners(set, indices.at, boxes->solid.numbers);
    }
    v4d_outline_solid(set->format, &boxes->solid, &boxes->outline);
}

void V4D_CPU(add_outline_gradients)(const box_set *set, int64_t first, v4d_overlap_mode mode,
                                    outlined_boxes *boxes, const v4d_outline *by, vreal factor,
                                    vmask lanes, double *rows) {
    const lane_indices indices = lanes_from(first);
    const unsigned wanted = lanes_of(lanes, set->count - first);
    if (set->format.shape == V4D_SOLIDS) {
        v4d_gradient_of_outlined_solid(set->format, &boxes->solid, by, factor);
        add_to_rows(rows, V4D_CORNER_NUMBERS, indices.at, wanted, boxes->solid.numbers);
        return;
    }
    vreal row[V4D_RECTANGLE_FIELDS] = {0};
    v4d_gradient_of_outlined_footprint(mode, set->format, &boxes->footprint, by, factor, row);
    add_to_rows(rows, V4D_RECTANGLE_FIELDS, indices.at, wanted, row);
}

vreal V4D_CPU(find_penalty)(v4d_overlap_mode mode, v4d_box_format format, const v4d_outline *a,
                            const v4d_outline *b, vreal iou) {
    v4d_pair_penalty penalty;
    v4d_penalise(mode, format, a, b, iou, false, &penalty);
    return penalty.value;
}

void V4D_CPU(differentiate_penalty)(v4d_overlap_mode mode, v4d_box_format format,
                                    const v4d_outline *a, const v4d_outline *b, vreal iou,
                                    v4d_pair_penalty *penalty) {
    v4d_penalise(mode, format, a, b, iou, true, penalty);
}
