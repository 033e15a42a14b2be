// The operators of the domain "vis4d", version 1. Stored models name them, so they never change:
// docs/onnx.md has their inputs and attributes.
#ifndef V4D_ONNXRUNTIME_OPERATORS_H
#define V4D_ONNXRUNTIME_OPERATORS_H

#include "onnxruntime/node.h"

/// Each list ends with an entry that has no name.
extern const node_kind v4d_box_nodes[], v4d_sampling_nodes[];

#endif
