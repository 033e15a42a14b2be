/// <reference lib="esnext.disposable" />
/** vis4d-ops in WebAssembly. The functions are those of the Python package, in camel case. */

/** Float16Array, where TypeScript's library has it. */
type Halves = typeof globalThis extends { Float16Array: { prototype: infer T } } ? T : never;
export type Floats = Float32Array | Float64Array | Uint16Array;
export type Flat =
  | Floats
  | Halves
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint32Array
  | BigUint64Array;

/** As onnxruntime-web's tensors. `type` tells "float16" and "bfloat16" from "uint16". */
export interface Shaped<Data = unknown> {
  readonly data: Data;
  readonly dims: readonly number[];
  readonly type?: string;
}

/** Numbers in the module's memory. Any use after `free` throws. */
export interface Tensor {
  readonly type: string;
  readonly dims: readonly number[];
  /** A view, to read or write. Any call may detach it, so get it anew after each. */
  readonly data: Flat;
  /** A copy, with int64 as int32. */
  read(): Shaped<Exclude<Flat, BigInt64Array | BigUint64Array>>;
  free(): void;
  [Symbol.dispose](): void;
}

export type Input = Flat | Shaped | Tensor;

/** A Tensor if any input is one, flat if all inputs are, and otherwise {data, dims}. */
export type Result<Inputs, Data> = [Extract<Inputs, Tensor>] extends [never]
  ? [Inputs] extends [Flat]
    ? Data
    : Shaped<Data>
  : Tensor;
/** Float32 inputs give float32. Other types are not followed. */
type Numbers<Inputs> = Result<
  Inputs,
  [Inputs] extends [Float32Array | Shaped<Float32Array>] ? Float32Array : Floats
>;
type Indices<Inputs> = Result<Inputs, Int32Array>;

export type RotatedFormat = "detectron2" | "mmcv" | "opencv";
export type UprightFormat = "lidar" | "lidar_floor" | "camera" | "kitti";
export type SolidFormat = "corners" | "quaternion" | UprightFormat;
export type LossMode = "iou" | "giou" | "diou";
export type Mode = LossMode | "iof" | "intersection";
export type Pair = number | [number, number];

/** The options may be left out unless the format has no default. */
type Options<Format, Others> =
  Partial<Format> extends Format ? [options?: Format & Others] : [options: Format & Others];

type BoxIou<Format> = <A extends Input, B extends Input>(
  boxes1: A,
  boxes2: B,
  ...options: Options<Format, { aligned?: boolean; mode?: Mode }>
) => Numbers<A | B>;

type IouLoss<Format> = <A extends Input, B extends Input>(
  boxes1: A,
  boxes2: B,
  ...options: Options<Format, { mode?: LossMode }>
) => Numbers<A | B>;

interface Nms<Format> {
  <A extends Input, B extends Input, C extends Input = never>(
    boxes: A,
    scores: B,
    iouThreshold: number,
    ...options: Options<Format, { labels?: C; returnSuppressors?: false }>
  ): Indices<A | B | C>;
  <A extends Input, B extends Input, C extends Input = never>(
    boxes: A,
    scores: B,
    iouThreshold: number,
    options: Format & { labels?: C; returnSuppressors: true },
  ): { keep: Indices<A | B | C>; suppressors: Indices<A | B | C> };
}

type OverlappingPairs<Format> = <A extends Input, B extends Input, C extends Input = never>(
  boxes1: A,
  boxes2: B,
  ...options: Options<Format, { frames1?: C; frames2?: C; minIou?: number }>
) => { pairs: Indices<A | B | C>; iou: Numbers<A | B | C> };

export interface SparseGeometry {
  spatialShape: number[];
  kernelSize: number | number[];
  batchSize?: number;
  stride?: number | number[];
  padding?: number | number[];
  dilation?: number | number[];
}

export interface Ops {
  readonly version: string;
  /** Copies an array into the module's memory. */
  tensor(array: Flat | Shaped): Tensor;
  /** Runs any operator by its name in `torch.ops.vis4d`, with its schema's argument names. */
  call(name: string, inputs: Record<string, unknown>): (Flat | Shaped<Flat> | Tensor)[];
  /** The size of the module's memory, which never shrinks. */
  memoryBytes(): number;

  boxIouRotated: BoxIou<{ fmt?: RotatedFormat }>;
  iouLossRotated: IouLoss<{ fmt?: RotatedFormat }>;
  nmsRotated: Nms<{ fmt?: RotatedFormat }>;
  overlappingPairsRotated: OverlappingPairs<{ fmt?: RotatedFormat }>;

  boxIou3d: BoxIou<{ fmt?: SolidFormat }>;
  iouLoss3d: IouLoss<{ fmt?: SolidFormat }>;
  nms3d: Nms<{ fmt?: SolidFormat }>;
  overlappingPairs3d: OverlappingPairs<{ fmt?: SolidFormat }>;

  boxIouBev: BoxIou<{ fmt: UprightFormat }>;
  iouLossBev: IouLoss<{ fmt: UprightFormat }>;
  nmsBev: Nms<{ fmt: UprightFormat }>;
  overlappingPairsBev: OverlappingPairs<{ fmt: UprightFormat }>;

  boxCorners<
    A extends Input,
    B extends Input,
    C extends Input = never,
    D extends Input = never,
    E extends Input = never,
  >(
    centers: A,
    sizes: B,
    options: { yaw: C; axis: "x" | "y" | "z" } | { quaternion: D } | { matrix: E },
  ): Numbers<A | B | C | D | E>;
  msDeformAttn<
    A extends Input,
    B extends Input,
    C extends Input,
    D extends Input,
    E extends Input = never,
  >(
    value: A,
    spatialShapes: B,
    samplingLocations: C,
    attentionWeights: D,
    options?: { levelStartIndex?: E },
  ): Numbers<A | B | C | D | E>;
  deformConv2d<
    A extends Input,
    B extends Input,
    C extends Input,
    D extends Input = never,
    E extends Input = never,
  >(
    input: A,
    offset: B,
    weight: C,
    options?: { bias?: D; mask?: E; stride?: Pair; padding?: Pair; dilation?: Pair },
  ): Numbers<A | B | C | D | E>;
  roiAlignRotated<A extends Input, B extends Input>(
    input: A,
    rois: B,
    outputSize: Pair,
    options?: {
      spatialScale?: number;
      samplingRatio?: number;
      aligned?: boolean;
      fmt?: RotatedFormat;
    },
  ): Numbers<A | B>;

  voxelize<A extends Input>(
    points: A,
    voxelSize: readonly number[] | Floats,
    pointRange: readonly number[] | Floats,
    maxPoints: number,
    maxVoxels: number,
  ): { voxels: Numbers<A>; coordinates: Indices<A>; counts: Indices<A> };
  voxelCoordinates<A extends Input>(
    points: A,
    voxelSize: readonly number[] | Floats,
    pointRange: readonly number[] | Floats,
  ): Indices<A>;
  scatterToVoxels<A extends Input, B extends Input>(
    features: A,
    coordinates: B,
    options?: { reduce?: "max" | "mean" | "sum" },
  ): {
    features: Numbers<A | B>;
    coordinates: Indices<A | B>;
    voxelOfPoint: Indices<A | B>;
    counts: Indices<A | B>;
  };
  pointsInBoxes<A extends Input, B extends Input>(
    points: A,
    boxes: B,
    options: { fmt: SolidFormat },
  ): Indices<A | B>;
  farthestPoints<A extends Input>(points: A, count: number): Indices<A>;
  farthestPointsByDistance<A extends Input>(distances: A, count: number): Indices<A>;
  ballQuery<A extends Input, B extends Input>(
    centers: A,
    points: B,
    radius: number,
    count: number,
    options?: { minRadius?: number },
  ): Indices<A | B>;
  nearestNeighbors<A extends Input, B extends Input>(
    queries: A,
    points: B,
    k: number,
  ): { squaredDistances: Numbers<A | B>; indices: Indices<A | B> };
  bevPool<A extends Input, B extends Input>(
    features: A,
    cells: B,
    cellCount: number,
  ): Numbers<A | B>;
  bevPoolV2<A extends Input, B extends Input, C extends Input, D extends Input, E extends Input>(
    depth: A,
    features: B,
    depthIndices: C,
    featureIndices: D,
    cells: E,
    cellCount: number,
  ): Numbers<A | B | C | D | E>;

  sparseOutputSites<A extends Input>(indices: A, options: SparseGeometry): Indices<A>;
  sparsePairs<A extends Input, B extends Input>(
    indices: A,
    outIndices: B,
    options: SparseGeometry,
  ): { pairs: Indices<A | B>; counts: Indices<A | B> };
  sparseConv<
    A extends Input,
    B extends Input,
    C extends Input,
    D extends Input,
    E extends Input,
    F extends Input = never,
  >(
    features: A,
    weight: B,
    pairs: C,
    counts: D,
    outIndices: E,
    options?: { bias?: F },
  ): Numbers<A | B | C | D | E | F>;
}

/** `source` is the `.wasm` file, by default the one beside this module. */
export default function init(
  source?: string | URL | BufferSource | WebAssembly.Module,
): Promise<Ops>;
