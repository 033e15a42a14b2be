#include "tensors.h"

#include "draws.h"
#include "runtime/checks.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 1 << 18 };

const DLDataType float32 = {kDLFloat, 32, 1}, float64 = {kDLFloat, 64, 1}, int64 = {kDLInt, 64, 1};

tensor_list tensors;
static int to_spoil;

void begin_tensors(void) {
    tensors.count = 0;
    tensors.mistaken = tensors.too_large = false;
    to_spoil = one_in(8) ? draw(12) : -1;
}

void free_tensors(void) {
    for (int i = 0; i < tensors.count; i++) {
        free(tensors.at[i].memory);
    }
}

DLDataType draw_float_dtype(void) {
    const DLDataType dtypes[] = {float32, float32, float32,           float32,
                                 float64, float64, {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}};
    return DRAW_FROM(dtypes);
}

DLDataType result_dtype(DLDataType a, DLDataType b) {
    return a.bits == 64 || b.bits == 64 ? float64 : float32;
}

/// Mistakes that leave a true description of the memory, and which a call may therefore accept.
static void spoil_request(tensor *t) {
    const int axis = draw(t->shape.rank);
    switch (draw(5)) {
    case 0:
        t->shape.at[axis]++;
        break;
    case 1:
        t->shape.at[axis] /= 2;
        break;
    case 2:
        t->shape.rank = axis;
        break;
    case 3:
        t->shape.at[t->shape.rank++] = 1;
        break;
    default:
        t->dl.dtype.code = (uint8_t)draw(9);
        t->dl.dtype.bits = (uint8_t)(8 << draw(4));
    }
}

/// Mistakes that a call must refuse before it follows them, unless the tensor is empty or optional.
static DLTensor *spoil_description(tensor *t) {
    static int64_t shape[MOST_AXES];
    switch (draw(8)) {
    case 0:
        t->role = READ; // The call never sees it.
        return NULL;
    case 1:
        t->dl.data = NULL;
        break;
    case 2:
        t->dl.shape = NULL;
        break;
    case 3:
        t->dl.byte_offset += t->item_bytes > 1;
        break;
    case 4:
        t->dl.device.device_type = kDLCUDA;
        break;
    case 5:
        t->dl.dtype.lanes = 2;
        break;
    case 6:
        t->dl.ndim = -1;
        break;
    default:
        t->dl.shape = memcpy(shape, t->shape.at, sizeof shape);
        shape[draw(t->shape.rank)] = one_in(2) ? INT64_MAX : -1;
    }
    return &t->dl;
}

static void shuffle_axes(int *order, int rank) {
    for (int last = rank - 1; last > 0; last--) {
        const int other = draw(last + 1), axis = order[other];
        order[other] = order[last];
        order[last] = axis;
    }
}

static bool is_empty(const sizes *shape) {
    bool empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        empty |= shape->at[axis] == 0;
    }
    return empty;
}

/// Sets the strides, and gives the number of elements from the lowest to the highest.
static int64_t lay_out(tensor *t, bool scattered, bool may_expand) {
    int order[MOST_AXES] = {0, 1, 2, 3, 4, 5, 6};
    if (scattered && t->shape.rank == 4 && one_in(2)) {
        memcpy(order, (int[]){0, 2, 3, 1}, 4 * sizeof(int));
        scattered = one_in(4);
    } else if (scattered && one_in(2)) {
        shuffle_axes(order, t->shape.rank);
    }
    int64_t span = t->stored = 1;
    for (int place = t->shape.rank - 1; place >= 0; place--) {
        const int axis = order[place];
        const int64_t size = t->shape.at[axis];
        const int how = scattered ? draw(8) : 0;
        if (size > MOST_ELEMENTS / t->stored) {
            tensors.too_large |= t->role != READ;
        } else if (size == 1 && how > 3) {
            t->strides[axis] = how % 2 ? INT64_MAX : INT64_MIN;
        } else if (how != 7 || !may_expand) {
            const int64_t stride = span + (how == 4 || how == 5 ? 1 + draw(3) : 0);
            const bool reversed = how == 5 || how == 6;
            t->strides[axis] = reversed ? -stride : stride;
            t->first += reversed ? stride * (size - 1) : 0;
            span += stride * (size - 1);
            t->stored *= size;
        }
    }
    return span;
}

static DLTensor *make(sizes shape, DLDataType dtype, role role) {
    const bool spoilt = tensors.count == to_spoil;
    const int mistake = spoilt ? draw(3) : -1;
    tensors.mistaken |= spoilt;
    tensor *t = &tensors.at[tensors.count++];
    *t = (tensor){.dl = {.device = {kDLCPU, 0}, .dtype = dtype}, .role = role, .shape = shape};
    if (mistake == 0) {
        spoil_request(t);
    }
    t->item_bytes = t->dl.dtype.bits / 8;
    t->dl.ndim = t->shape.rank;
    t->dl.shape = t->shape.at;
    t->dl.strides = t->strides;
    if (!is_empty(&t->shape)) {
        const bool any_strides = role != OVERWRITTEN && role != PARTLY_WRITTEN;
        const bool scattered = mistake == 1 || (any_strides && one_in(3));
        const int64_t span = lay_out(t, scattered, role == READ || mistake == 1);
        t->bytes = (size_t)(span * t->item_bytes);
        t->dl.data = t->memory = malloc(t->bytes);
        memset(t->memory, 0x3C, t->bytes);
        t->dl.byte_offset = (uint64_t)(t->first * t->item_bytes);
    }
    return mistake == 2 ? spoil_description(t) : &t->dl;
}

int64_t offset_of(const tensor *t, int64_t index) {
    int64_t offset = t->first;
    for (int axis = t->shape.rank - 1; index > 0 && axis >= 0; axis--) {
        if (t->strides[axis] != 0) {
            offset += index % t->shape.at[axis] * t->strides[axis];
            index /= t->shape.at[axis];
        }
    }
    return offset * t->item_bytes;
}

DLTensor *input_of(sizes shape, DLDataType dtype, const double *values, int64_t count) {
    DLTensor *given = make(shape, dtype, READ);
    const tensor *t = &tensors.at[tensors.count - 1];
    const v4d_dtype made = v4d_dtype_of(&t->dl);
    for (int64_t i = 0; made <= V4D_FLOAT64 && i < t->stored; i++) {
        v4d_write_float(t->memory + offset_of(t, i), made, values[i % count]);
    }
    return given;
}

DLTensor *integers_of(sizes shape, DLDataType dtype, const int64_t *values, int64_t count) {
    DLTensor *given = make(shape, dtype, READ);
    const tensor *t = &tensors.at[tensors.count - 1];
    for (int64_t i = 0; i < t->stored; i++) {
        memcpy(t->memory + offset_of(t, i), &values[i % count], (size_t)t->item_bytes);
    }
    return given;
}

DLTensor *draw_floats(sizes shape, DLDataType dtype, double low, double high) {
    enum { VALUES = 251 };
    double values[VALUES];
    const double steps = one_in(3) ? 1 << draw(4) : 0;
    for (int i = 0; i < VALUES; i++) {
        const double value = uniform(low, high);
        values[i] = steps > 0 ? round(value * steps) / steps : value;
    }
    for (int extremes = one_in(4) ? draw(8) : 0; extremes > 0; extremes--) {
        const int place = draw(32);
        values[place] = draw_extreme();
    }
    return input_of(shape, dtype, values, VALUES);
}

DLTensor *draw_ids(int64_t count) {
    enum { VALUES = 61 };
    static const int64_t extremes[] = {0, -1, 255, INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MIN};
    int64_t values[VALUES];
    const int kinds = 1 + draw(40);
    const bool extreme = one_in(3);
    for (int i = 0; i < VALUES; i++) {
        values[i] = extreme ? extremes[any_below(7)] : any_below(kinds);
    }
    DLDataType dtype = {one_in(2) ? kDLUInt : kDLInt, 0, 1};
    dtype.bits = (uint8_t)(64 >> draw(4));
    return integers_of(SIZES(count), dtype, values, VALUES);
}

DLTensor *draw_output(sizes shape, DLDataType dtype, role role) {
    return make(shape, dtype, role);
}

int64_t count_of(const DLTensor *dl) {
    return dl ? ((const tensor *)dl)->stored : 0;
}

bool is_expanded(const DLTensor *dl) {
    const tensor *t = (const tensor *)dl;
    bool expanded = false;
    for (int axis = 0; t && axis < t->shape.rank; axis++) {
        expanded |= t->strides[axis] == 0 && t->shape.at[axis] > 1;
    }
    return expanded;
}

static const char *element(const DLTensor *dl, int64_t index) {
    const tensor *t = (const tensor *)dl;
    return t->memory + offset_of(t, index);
}

double float_at(const DLTensor *dl, int64_t index) {
    return v4d_read_float(element(dl, index), v4d_dtype_of(dl));
}

int64_t integer_at(const DLTensor *dl, int64_t index) {
    return v4d_read_integer(element(dl, index), v4d_dtype_of(dl));
}

bool same_id(const DLTensor *first, int64_t i, const DLTensor *second, int64_t j) {
    return !first || integer_at(first, i) == integer_at(second, j);
}
