#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

enum { MOST_LEVELS = 9 };

typedef struct attention_call {
    v4d_attention_inputs *inputs;
    bool backward;
    DLTensor *output, *gradients[3];
} attention_call;

static v4d_status call(const v4d_host *host, void *arguments) {
    const attention_call *c = arguments;
    return c->backward ? v4d_ms_deform_attn_backward(host, c->inputs, c->output, c->gradients[0],
                                                     c->gradients[1], c->gradients[2])
                       : v4d_ms_deform_attn_forward(host, c->inputs, c->output);
}

static DLDataType draw_table_dtype(bool giant) {
    return !giant && one_in(2) ? (DLDataType){kDLInt, 32, 1} : int64;
}

/// Gives the number of pixels that the levels need. With starts of their own they may overlap.
static int64_t draw_levels(v4d_attention_inputs *in, int64_t levels) {
    static const int64_t wrong[] = {-1, 1 << 16, INT32_MAX, (int64_t)1 << 32, INT64_MAX, INT64_MIN};
    int64_t sides[2 * MOST_LEVELS] = {0}, starts[MOST_LEVELS] = {0}, pixels = 0;
    const bool has_starts = one_in(2), giant = one_in(16);
    for (int64_t level = 0; level < levels; level++) {
        int64_t budget = 150;
        int64_t *side = &sides[2 * level];
        side[0] = draw_size(&budget);
        side[1] = draw_size(&budget);
        if (giant) {
            const int axis = draw(2);
            side[axis] <<= 18 + draw(20);
        }
        starts[level] = has_starts && one_in(2) ? draw(8) : pixels;
        const int64_t end = starts[level] + side[0] * side[1];
        pixels = end > pixels ? end : pixels;
    }
    if (one_in(32)) {
        int64_t *entry = one_in(2) ? &starts[draw(2)] : &sides[draw(4)];
        *entry = DRAW_FROM(wrong);
        tensors.mistaken = true;
    }
    in->spatial_shapes =
        integers_of(SIZES(levels, 2), draw_table_dtype(giant), sides, 2 * (int64_t)MOST_LEVELS);
    if (has_starts) {
        in->level_start_index =
            integers_of(SIZES(levels), draw_table_dtype(giant), starts, MOST_LEVELS);
    }
    // An expanded table repeats a level, for which there may be no room.
    tensors.mistaken |= count_of(in->spatial_shapes) < 2 * levels ||
                        (has_starts && count_of(in->level_start_index) < levels);
    return pixels + (one_in(4) ? draw(256) : 0);
}

void fuzz_attention(void) {
    v4d_attention_inputs in = {0};
    const int64_t levels = one_in(4) ? draw(MOST_LEVELS + 1) : 2;
    const int64_t pixels = draw_levels(&in, levels);
    int64_t rows = 300, samples = one_in(8) ? 2100 : 140;
    const int64_t channels = draw_size(&rows), heads = draw_size(&rows);
    int64_t batch = draw_size(&rows);
    samples = samples / (1 + batch * heads / 4) + 1;
    int64_t queries = draw_size(&samples), points = draw_size(&samples);
    // Enough samples for several workers to share a head.
    if (one_in(16) && batch * heads <= 4 && channels <= 65) {
        queries += 5000 / (levels * points + 1);
    }
    if (one_in(32)) {
        *(one_in(2) ? &queries : &points) = draw_giant_size();
        batch = 0;
        tensors.mistaken = true;
    }
    const sizes shapes[] = {SIZES(batch, pixels, heads, channels),
                            SIZES(batch, queries, heads, levels, points, 2),
                            SIZES(batch, queries, heads, levels, points)};
    const DLTensor **inputs[] = {&in.value, &in.sampling_locations, &in.attention_weights};
    attention_call c = {.inputs = mostly(&in)};
    c.backward = one_in(2);
    const DLDataType usual = draw_float_dtype();
    for (int i = 0; i < 3; i++) {
        const DLDataType dtype = i > 0 && one_in(4) ? draw_float_dtype() : usual;
        *inputs[i] = draw_floats(shapes[i], dtype, -0.4, 1.4);
        c.gradients[i] = c.backward ? draw_output(shapes[i], dtype, OVERWRITTEN) : NULL;
    }
    const sizes output = SIZES(batch, queries, heads * channels);
    c.output = c.backward ? draw_floats(output, draw_float_dtype(), -1, 1)
                          : draw_output(output, usual, OVERWRITTEN);
    passes_trial(call, &c, v4d_check_ms_deform_attn(c.inputs, c.backward ? c.output : NULL));
}
