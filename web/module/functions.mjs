// The functions of the Python package, by their names in camel case, on top of the operators.
import { describe } from "./tensors.mjs";

const UPRIGHT = ["lidar", "lidar_floor", "camera", "kitti"];
/** By the end of a function's name: its formats, and its default one. */
const BOX_KINDS = {
  Rotated: [["detectron2", "mmcv", "opencv"], "detectron2"],
  "3d": [["corners", "quaternion", ...UPRIGHT], "corners"],
  Bev: [UPRIGHT, undefined],
};

function oneOf(label, name, value, choices) {
  if (choices.includes(value)) return value;
  throw new TypeError(
    `${label}: ${name} must be one of ${choices.join(", ")}, got ${describe(value)}`,
  );
}

/** Fills in the defaults. A misspelt option is an error, as it would otherwise be ignored. */
function settings(label, given = {}, defaults) {
  if (
    given === null ||
    typeof given !== "object" ||
    ArrayBuffer.isView(given) ||
    Array.isArray(given)
  ) {
    throw new TypeError(`${label}: the options must be an object, got ${describe(given)}`);
  }
  const result = { ...defaults };
  for (const [name, value] of Object.entries(given)) {
    result[oneOf(label, "an option", name, Object.keys(defaults))] = value ?? defaults[name];
  }
  return result;
}

function requireLength(label, name, list, length) {
  if (list?.length !== length) {
    throw new TypeError(`${label}: ${name} must be ${length} numbers, got ${describe(list)}`);
  }
}

/** Spreads a list over arguments whose names are `prefix` and a letter of `axes`. */
function byAxis(prefix, axes, list) {
  return Object.fromEntries([...axes].map((axis, i) => [`${prefix}_${axis}`, list[i]]));
}

function voxelGrid(label, voxelSize, pointRange) {
  requireLength(label, "voxelSize", voxelSize, 3);
  requireLength(label, "pointRange", pointRange, 6);
  return {
    ...byAxis("size", "xyz", voxelSize),
    ...byAxis("low", "xyz", pointRange.slice(0, 3)),
    ...byAxis("high", "xyz", pointRange.slice(3)),
  };
}

/** The operators take three axes, so any missing ones are put in front. */
function sparseGeometry(label, options) {
  const defaults = { spatialShape: undefined, kernelSize: undefined, batchSize: 1 };
  const o = settings(label, options, { ...defaults, stride: 1, padding: 0, dilation: 1 });
  const axes = oneOf(label, "the length of spatialShape", o.spatialShape?.length, [1, 2, 3]);
  const lists = {
    size: o.spatialShape,
    kernel: o.kernelSize,
    stride: o.stride,
    padding: o.padding,
    dilation: o.dilation,
  };
  const spread = Object.entries(lists).map(([prefix, value]) => {
    const own = value?.length === undefined ? Array(axes).fill(value) : value;
    requireLength(label, prefix === "kernel" ? "kernelSize" : prefix, own, axes);
    return byAxis(prefix, "zyx", [...Array(3 - axes).fill(prefix === "padding" ? 0 : 1), ...own]);
  });
  return Object.assign({ batch_size: o.batchSize }, ...spread);
}

// Each function below takes its own name, and then the user's arguments. It returns the operator's
// name, its inputs, and names for its outputs if there are several.

function boxFunctions(kind) {
  const [formats, fmt] = BOX_KINDS[kind];
  const read = (label, options, defaults) => {
    const all = settings(label, options, { fmt, ...defaults });
    oneOf(label, "fmt", all.fmt, formats);
    return { ...all, fmt: kind === "Bev" ? `${all.fmt.replace("_floor", "")}_bev` : all.fmt };
  };
  return {
    [`boxIou${kind}`](label, boxes1, boxes2, options) {
      const o = read(label, options, { aligned: false, mode: "iou" });
      oneOf(label, "mode", o.mode, ["iou", "iof", "intersection", "giou", "diou"]);
      return ["box_overlap", { boxes1, boxes2, ...o }];
    },
    [`iouLoss${kind}`](label, boxes1, boxes2, options) {
      const o = read(label, options, { mode: "iou" });
      const mode = `${oneOf(label, "mode", o.mode, ["iou", "giou", "diou"])}_loss`;
      return ["box_overlap", { boxes1, boxes2, ...o, mode, aligned: true }];
    },
    [`nms${kind}`](label, boxes, scores, iou_threshold, options) {
      const { returnSuppressors, ...o } = read(label, options, {
        labels: null,
        returnSuppressors: false,
      });
      const inputs = { boxes, scores, iou_threshold, ...o };
      return returnSuppressors
        ? ["box_nms_with_suppressors", inputs, ["keep", "suppressors"]]
        : ["box_nms", inputs];
    },
    [`overlappingPairs${kind}`](label, boxes1, boxes2, options) {
      const { minIou, ...o } = read(label, options, { frames1: null, frames2: null, minIou: 0 });
      return ["overlapping_pairs", { boxes1, boxes2, min_iou: minIou, ...o }, ["pairs", "iou"]];
    },
  };
}

export const FUNCTIONS = {
  ...Object.assign({}, ...Object.keys(BOX_KINDS).map(boxFunctions)),
  boxCorners(label, centers, sizes, options) {
    const { axis, ...rotations } = settings(label, options, {
      yaw: null,
      axis: null,
      quaternion: null,
      matrix: null,
    });
    const given = Object.keys(rotations).filter((name) => rotations[name]);
    if (given.length !== 1 || (axis && !rotations.yaw)) {
      throw new TypeError(`${label}: give yaw with its axis, or quaternion, or matrix`);
    }
    const form = rotations.yaw ? `yaw_${oneOf(label, "axis", axis, [..."xyz"])}` : given[0];
    return ["box_corners", { centers, sizes, rotation: rotations[given[0]], form }];
  },
  msDeformAttn(label, value, spatial_shapes, sampling_locations, attention_weights, options) {
    const level_start_index = settings(label, options, { levelStartIndex: null }).levelStartIndex;
    return [
      "ms_deform_attn",
      { value, spatial_shapes, level_start_index, sampling_locations, attention_weights },
    ];
  },
  deformConv2d(label, input, offset, weight, options) {
    const o = settings(label, options, {
      bias: null,
      mask: null,
      stride: 1,
      padding: 0,
      dilation: 1,
    });
    return ["deform_conv2d", { input, offset, weight, ...o }];
  },
  roiAlignRotated(label, input, rois, output_size, options) {
    const defaults = { spatialScale: 1, samplingRatio: -1, aligned: true, fmt: "detectron2" };
    const { spatialScale, samplingRatio, ...o } = settings(label, options, defaults);
    const sampling = { spatial_scale: spatialScale, sampling_ratio: samplingRatio };
    return ["roi_align_rotated", { input, rois, output_size, ...sampling, ...o }];
  },
  voxelize: (label, points, voxelSize, pointRange, max_points, max_voxels) => [
    "voxelize",
    { points, ...voxelGrid(label, voxelSize, pointRange), max_points, max_voxels },
    ["voxels", "coordinates", "counts"],
  ],
  voxelCoordinates: (label, points, voxelSize, pointRange) => [
    "voxel_coordinates",
    { points, ...voxelGrid(label, voxelSize, pointRange) },
  ],
  scatterToVoxels: (label, features, coordinates, options) => [
    "scatter_to_voxels",
    { features, coordinates, ...settings(label, options, { reduce: "max" }) },
    ["features", "coordinates", "voxelOfPoint", "counts"],
  ],
  pointsInBoxes(label, points, boxes, options) {
    const { fmt } = settings(label, options, { fmt: undefined });
    return [
      "points_in_boxes",
      { points, boxes, fmt: oneOf(label, "fmt", fmt, BOX_KINDS["3d"][0]) },
    ];
  },
  farthestPoints: (_, points, count) => ["farthest_points", { points, count }],
  farthestPointsByDistance: (_, distances, count) => [
    "farthest_points_by_distance",
    { distances, count },
  ],
  ballQuery: (label, centers, points, radius, count, options) => [
    "ball_query",
    {
      centers,
      points,
      radius,
      count,
      min_radius: settings(label, options, { minRadius: 0 }).minRadius,
    },
  ],
  nearestNeighbors: (_, queries, points, k) => [
    "nearest_neighbors",
    { queries, points, k },
    ["squaredDistances", "indices"],
  ],
  bevPool: (_, features, cells, cell_count) => ["bev_pool", { features, cells, cell_count }],
  bevPoolV2: (_, depth, features, depth_indices, feature_indices, cells, cell_count) => [
    "bev_pool_v2",
    { depth, features, depth_indices, feature_indices, cells, cell_count },
  ],
  sparseOutputSites: (label, indices, options) => [
    "sparse_output_sites",
    { indices, ...sparseGeometry(label, options) },
  ],
  sparsePairs: (label, indices, out_indices, options) => [
    "sparse_pairs",
    { indices, out_indices, ...sparseGeometry(label, options) },
    ["pairs", "counts"],
  ],
  sparseConv: (label, features, weight, pairs, counts, out_indices, options) => [
    "sparse_conv",
    { features, weight, pairs, counts, out_indices, ...settings(label, options, { bias: null }) },
  ],
};
