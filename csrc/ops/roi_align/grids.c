#include "ops/roi_align/grids.h"

#include "geometry/box_format.h"
#include "runtime/scratch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { IMAGE, X, Y, WIDTH, HEIGHT, ANGLE, ROI_NUMBERS };

/// A bin with more samples along a side is so much larger than any map that its mean is 0.
static const double MOST_SAMPLES = 0x1p40;

static double number_at(const v4d_view *rois, int64_t roi, int column) {
    return v4d_read_float(rois->data + roi * rois->strides[0] + column * rois->strides[1],
                          rois->dtype);
}

/// The direction of the width. Degrees lose their quarter turns first, which keeps those exact.
static void set_direction(double angle, v4d_box_format format, double direction[2]) {
    int quarters = 0;
    const double radians =
        format.radians ? angle : remquo(angle, 90, &quarters) * (3.14159265358979323846 / 180);
    const double cosines[] = {cos(radians), -sin(radians), -cos(radians), sin(radians)};
    direction[0] = cosines[(unsigned)quarters % 4];
    direction[1] = cosines[((unsigned)quarters + 3) % 4] * (format.turns_toward_y ? 1 : -1);
}

/// Other libraries round a bin's side to the RoIs' precision before they count its samples. Doing
/// the same gives their count where a side is a whole number of pixels, as 70 * 0.1 / 7 is.
static int64_t count_samples(double size, int64_t bins, v4d_dtype dtype,
                             v4d_roi_settings settings) {
    if (settings.sampling_ratio > 0) {
        return settings.sampling_ratio;
    }
    const double side = dtype == V4D_FLOAT64
                            ? size * settings.scale / (double)bins
                            : (double)((float)size * (float)settings.scale / (float)bins);
    const double count = fmax(ceil(side), settings.aligned ? 0 : 1);
    return count <= MOST_SAMPLES ? (int64_t)count : 0;
}

static v4d_roi_grid make_grid(const v4d_view *rois, int64_t roi, v4d_roi_settings settings) {
    double given[ROI_NUMBERS];
    double scaled[ROI_NUMBERS];
    v4d_roi_grid grid = {.roi = roi};
    for (int column = X; column < ROI_NUMBERS; column++) {
        given[column] = number_at(rois, roi, column);
        scaled[column] = column == ANGLE ? given[column] : given[column] * settings.scale;
        if (!isfinite(scaled[column])) {
            return grid;
        }
    }
    grid.bin_rows = count_samples(given[HEIGHT], settings.bins[0], rois->dtype, settings);
    grid.bin_columns = count_samples(given[WIDTH], settings.bins[1], rois->dtype, settings);
    if (grid.bin_rows == 0 || grid.bin_columns == 0) {
        return (v4d_roi_grid){.roi = roi};
    }
    const double rows = (double)grid.bin_rows * (double)settings.bins[0];
    const double columns = (double)grid.bin_columns * (double)settings.bins[1];
    const double least = settings.aligned ? -HUGE_VAL : 1;
    const double across = fmax(scaled[WIDTH], least) / columns;
    const double down = fmax(scaled[HEIGHT], least) / rows;
    double direction[2];
    set_direction(given[ANGLE], v4d_box_formats[settings.kind], direction);
    for (int axis = 0; axis < 2; axis++) {
        grid.center[axis] = scaled[X + axis] - (settings.aligned ? 0.5 : 0);
        grid.across[axis] = across * direction[axis];
    }
    grid.down[0] = -down * direction[1];
    grid.down[1] = down * direction[0];
    grid.middle_row = (rows - 1) / 2;
    grid.middle_column = (columns - 1) / 2;
    return grid;
}

v4d_roi_grids v4d_make_roi_grids(v4d_call *call, const v4d_view *rois, v4d_roi_settings settings) {
    const int64_t count = rois->shape[0];
    const v4d_roi_grids grids = {v4d_scratch(call, count, sizeof(v4d_roi_grid)),
                                 v4d_scratch(call, settings.images + 2, sizeof(int64_t))};
    // Each index is read once, so another thread that changes the RoIs can't cause a stray write.
    int64_t *images = v4d_scratch(call, count, sizeof(int64_t));
    if (v4d_failed(call)) {
        return grids;
    }
    memset(grids.starts, 0, (size_t)(settings.images + 2) * sizeof(int64_t));
    for (int64_t roi = 0; roi < count; roi++) {
        const double image = number_at(rois, roi, IMAGE);
        if (!(image >= 0 && image < (double)settings.images && image == floor(image))) {
            V4D_REFUSE(call,
                       "rois must start with the index of one of the %" PRId64
                       " images in input, got %g in row %" PRId64,
                       settings.images, image, roi);
            return grids;
        }
        images[roi] = (int64_t)image;
        grids.starts[images[roi] + 2]++;
    }
    // A counting sort. Placing an image's grids moves its start, held one entry late, to its end.
    for (int64_t image = 0; image < settings.images; image++) {
        grids.starts[image + 2] += grids.starts[image + 1];
    }
    for (int64_t roi = 0; roi < count; roi++) {
        grids.at[grids.starts[images[roi] + 1]++] = make_grid(rois, roi, settings);
    }
    return grids;
}
