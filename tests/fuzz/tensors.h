// The tensors of one input. Each has a drawn layout, in memory that ends where its elements do.
#ifndef V4D_FUZZ_TENSORS_H
#define V4D_FUZZ_TENSORS_H

#include "vis4d_ops.h"

enum { MOST_AXES = 7, MOST_TENSORS = 24 };

typedef struct sizes {
    int rank;
    int64_t at[MOST_AXES];
} sizes;

#define SIZES(...) ((sizes){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

typedef enum role {
    READ,
    OVERWRITTEN,
    OVERWRITTEN_STRIDED,
    ADDED_TO,
    PARTLY_WRITTEN,
} role;

typedef struct tensor {
    DLTensor dl; ///< first, so that a pointer to it leads here
    role role;
    sizes shape;
    int64_t strides[MOST_AXES];
    /// `stored` doesn't count the repeats along an expanded axis.
    int64_t first, stored, item_bytes;
    size_t bytes;
    char *memory;
} tensor;

typedef struct tensor_list {
    tensor at[MOST_TENSORS];
    int count;
    /// Whether an argument may be wrong, and whether an output would be too large to make.
    bool mistaken, too_large;
} tensor_list;

extern tensor_list tensors;

/// Now and then, this picks one of the tensors to come to be wrong in some way, or NULL.
void begin_tensors(void);
void free_tensors(void);

extern const DLDataType float32, float64, int64;

DLDataType draw_float_dtype(void);

/// float64 if either is, and otherwise float32.
DLDataType result_dtype(DLDataType a, DLDataType b);

/// Inputs take their values in order, over and over.
DLTensor *input_of(sizes shape, DLDataType dtype, const double *values, int64_t count);
DLTensor *integers_of(sizes shape, DLDataType dtype, const int64_t *values, int64_t count);

/// Values from `low` to `high`, at times in round steps, and at times with extreme ones among them.
DLTensor *draw_floats(sizes shape, DLDataType dtype, double low, double high);
DLTensor *draw_ids(int64_t count);
DLTensor *draw_output(sizes shape, DLDataType dtype, role role);

/// Of two elements of a one-dimensional tensor of ids, which may be NULL for all alike.
bool same_id(const DLTensor *first, int64_t i, const DLTensor *second, int64_t j);

/// The offset in `memory` of a stored element, counted in row-major order.
int64_t offset_of(const tensor *t, int64_t index);
int64_t count_of(const DLTensor *dl);
/// Whether an axis repeats one element, so that the values are not those that were asked for.
bool is_expanded(const DLTensor *dl);
double float_at(const DLTensor *dl, int64_t index);
int64_t integer_at(const DLTensor *dl, int64_t index);

#endif
