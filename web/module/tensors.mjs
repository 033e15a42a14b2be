// Tensors in the module's memory, and the arrays that users give and get.

/** By onnxruntime-web's name: the array that holds it, and DLPack's type code and bits. */
const TYPES = {
  float32: [Float32Array, 2, 32],
  float64: [Float64Array, 2, 64],
  int8: [Int8Array, 0, 8],
  int16: [Int16Array, 0, 16],
  int32: [Int32Array, 0, 32],
  int64: [BigInt64Array, 0, 64],
  uint8: [Uint8Array, 1, 8],
  uint16: [Uint16Array, 1, 16],
  uint32: [Uint32Array, 1, 32],
  uint64: [BigUint64Array, 1, 64],
  float16: [Uint16Array, 2, 16],
  bfloat16: [Uint16Array, 4, 16],
};
const MAX_RANK = 6;

export const product = (sizes) => sizes.reduce((total, size) => total * size, 1);
export const dlpackType = (type) => TYPES[type].slice(1);
export const typeFromDlpack = (code, bits) =>
  Object.keys(TYPES).find((type) => TYPES[type][1] === code && TYPES[type][2] === bits);

export function describe(value) {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "bigint") return `the BigInt ${value}`;
  if (Array.isArray(value)) return value.length > 6 ? "an Array" : `[${value.join(", ")}]`;
  return value instanceof Object ? `a ${value.constructor?.name}` : String(value);
}

function typeOfArray(data, stated) {
  // The tag also recognises an array from another realm, such as an iframe.
  const kind = ArrayBuffer.isView(data) ? data[Symbol.toStringTag] : undefined;
  if (kind === "Float16Array") return "float16";
  const names = stated === undefined ? Object.keys(TYPES) : [stated];
  return names.find((name) => Object.hasOwn(TYPES, name) && TYPES[name][0].name === kind);
}

/** Checks a typed array or a {data, dims}. A flat array gets no `dims`. */
export function readArray(where, given) {
  const isFlat = ArrayBuffer.isView(given);
  const { data, dims, type: stated } = isFlat ? { data: given } : (given ?? {});
  const type = typeOfArray(data, stated);
  if (!type) {
    const came = data ? `${describe(data)}${stated ? ` as ${stated}` : ""}` : describe(given);
    throw new TypeError(`${where} must be a typed array, {data, dims} or a Tensor, got ${came}`);
  }
  try {
    data.subarray();
  } catch {
    throw new TypeError(`${where} is a view of memory that has moved. Get a Tensor's data anew`);
  }
  const isSize = (size) => Number.isSafeInteger(size) && size >= 0;
  const fits = Array.isArray(dims) && dims.length <= MAX_RANK && dims.every(isSize);
  if (!isFlat && !(fits && product(dims) === data.length)) {
    throw new RangeError(
      `${where} must have up to ${MAX_RANK} dims whose product is its length, ${data.length}, ` +
        `got ${describe(dims)}`,
    );
  }
  return { data, type, dims: dims && [...dims], length: data.length };
}

/** Holds numbers in the module's memory, until `free` is called. */
export class Tensor {
  #wasm;
  #address;

  constructor(wasm, address, type, dims, isFlat = false) {
    this.#wasm = wasm;
    this.#address = address;
    Object.assign(this, { type, dims: Object.freeze(dims), isFlat });
    Object.freeze(this);
  }

  /** Copies in what `readArray` has returned. */
  static copyOf(wasm, where, { data, type, dims, length }) {
    // Growing the memory would detach an array that is a view of it.
    const view = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    const bytes = data.buffer === wasm.memory.buffer ? view.slice() : view;
    const address = bytes.length < 2 ** 31 - 1 ? wasm.malloc(bytes.length + 1) >>> 0 : 0;
    if (!address)
      throw new RangeError(`${where}: out of memory: no room for ${bytes.length} bytes`);
    new Uint8Array(wasm.memory.buffer).set(bytes, address);
    return new Tensor(wasm, address, type, dims ?? [length], !dims);
  }

  addressIn(wasm, where) {
    if (!this.#address) throw new Error(`${where} has been freed`);
    if (wasm !== this.#wasm) throw new Error(`${where} belongs to another result of init()`);
    return this.#address;
  }

  /** A view of the numbers. It is empty once the memory has grown, so get it anew after a call. */
  get data() {
    const address = this.addressIn(this.#wasm, "the tensor");
    return new TYPES[this.type][0](this.#wasm.memory.buffer, address, product(this.dims));
  }

  /** A copy, with int64 as int32, since BigInts can't be mixed with other numbers. */
  read() {
    const { data, type } = this;
    const dims = [...this.dims];
    if (type !== "int64") return { data: data.slice(), dims, type };
    const halves = new Int32Array(data.buffer, data.byteOffset, 2 * data.length);
    const narrow = new Int32Array(data.length);
    for (let i = 0; i < narrow.length; i++) {
      narrow[i] = halves[2 * i];
      if (halves[2 * i + 1] !== halves[2 * i] >> 31) {
        throw new RangeError(
          `${data[i]} doesn't fit in an Int32Array. Read it from a Tensor's data`,
        );
      }
    }
    return { data: narrow, dims, type: "int32" };
  }

  free() {
    this.#wasm.free(this.#address);
    this.#address = 0;
  }
}

if (Symbol.dispose) Tensor.prototype[Symbol.dispose] = Tensor.prototype.free;
