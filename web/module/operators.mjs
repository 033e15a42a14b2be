// Calls any operator of the C library, from its description.
import { describe, dlpackType, product, readArray, Tensor, typeFromDlpack } from "./tensors.mjs";

/** The doubles in csrc/bindings/wasm's v4d_wasm_value. */
const VALUE_LENGTH = 11;

function readText(wasm, address) {
  const bytes = new Uint8Array(wasm.memory.buffer, address >>> 0);
  return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
}

/** The one or two numbers that the C library takes for an argument that is not a tensor. */
function numbersOf(where, { kind, choices }, value) {
  const pair = Array.isArray(value) ? value : [value, value];
  const [fits, expected, numbers] = {
    bool: () => [typeof value === "boolean", "true or false", [Number(value)]],
    int: () => [Number.isSafeInteger(value), "an integer", [value]],
    float: () => [typeof value === "number", "a number", [value]],
    enum: () => [choices.includes(value), `one of ${choices.join(", ")}`, [choices.indexOf(value)]],
    pair: () => [pair.length === 2 && pair.every(Number.isSafeInteger), "1 or 2 integers", pair],
    flags: () => [Array.isArray(value), "an array", [pair.reduce((n, on, i) => n | (on << i), 0)]],
  }[kind]();
  if (!fits) throw new TypeError(`${where} must be ${expected}, got ${describe(value)}`);
  return numbers;
}

/** Gives each flat array its `dims`, if its length and the other tensors' shapes settle them. */
function inferShapes(tensors) {
  const sizes = {};
  const learn = ({ axes, dims }) => {
    for (const [i, axis] of axes.entries()) sizes[axis] ??= dims.at(i - axes.length);
  };
  tensors.filter((tensor) => tensor.dims).forEach(learn);
  for (const tensor of tensors.filter(({ dims }) => !dims)) {
    const { where, axes, length } = tensor;
    const known = axes.map((axis) => (/^\d/.test(axis) ? Number(axis) : sizes[axis]));
    // A lone axis is the length, and the C library then words any mismatch.
    const dims = axes.length === 1 ? [undefined] : known;
    const open = dims.filter((size) => size === undefined).length;
    const shape = `(${axes.map((axis, i) => known[i] ?? axis).join(", ")})`;
    if (open > 1) {
      throw new TypeError(`${where} must be {data, dims}, as a length doesn't settle ${shape}`);
    }
    const rest = product(dims.filter((size) => size !== undefined));
    tensor.dims = dims.map((size) => size ?? Math.floor(length / (rest || 1)));
    if (product(tensor.dims) !== length) {
      throw new RangeError(`${where} must have shape ${shape}, got ${length} numbers`);
    }
    learn(tensor);
  }
}

/** Repeats tensors along the leading axes that they lack, or have as 1, by a negative size. */
function broadcast(tensors) {
  const leading = tensors.map(({ axes, dims }) => dims.slice(0, -axes.length).reverse());
  const length = Math.max(...leading.map((sizes) => sizes.length));
  if (length > 3) throw new RangeError(`${tensors[0].where}'s batch may have at most 3 dimensions`);
  const common = Array.from(
    { length },
    (_, i) => leading.find((own) => (own[i] ?? 1) !== 1)?.[i] ?? 1,
  );
  tensors.forEach((tensor, position) => {
    const sizes = common.map((size, i) =>
      (leading[position][i] ?? 1) === 1 ? -size : leading[position][i],
    );
    tensor.dims = [...sizes.reverse(), ...tensor.dims.slice(-tensor.axes.length)];
  });
}

/** A 3D box of 7 or 10 numbers may have further columns, such as a velocity. */
function skipFurtherColumns(tensor) {
  const columns = Number(tensor.axes.at(-1));
  if (columns >= 7 && tensor.dims.at(-1) > columns) {
    tensor.rowLength = tensor.dims.at(-1);
    tensor.dims = [...tensor.dims.slice(0, -1), columns];
  }
}

export class Operators {
  #wasm;
  #values;
  #described;

  constructor(wasm) {
    const json = wasm.v4d_wasm_describe();
    const { version, operators } = JSON.parse(readText(wasm, json));
    wasm.free(json);
    const most = Math.max(...operators.map(({ inputs, outputs }) => inputs.length + outputs));
    this.#wasm = wasm;
    this.#values = wasm.malloc(most * VALUE_LENGTH * 8) >>> 0;
    const usable = operators.map((each, index) => [each.name, { ...each, index }]);
    this.#described = new Map(usable.filter(([, { inputs }]) => !inputs.some((a) => a.written)));
    this.version = version;
  }

  /** Checks the arguments. Returns an entry for each input, with `numbers` if it isn't a tensor. */
  #read(label, { inputs }, given) {
    for (const name of Object.keys(given)) {
      if (!inputs.some((input) => input.name === name)) {
        throw new TypeError(`${label}: there is no argument ${name}`);
      }
    }
    const entries = inputs.map((input) => {
      const [where, value] = [`${label}: ${input.name}`, given[input.name]];
      if (input.kind !== "tensor") return { numbers: numbersOf(where, input, value) };
      if (input.optional && value == null) return { numbers: [0, -1] };
      if (!(value instanceof Tensor)) return { where, ...readArray(where, value) };
      const { type, dims, isFlat } = value;
      return { where, tensor: value, type, dims: isFlat ? undefined : dims, length: product(dims) };
    });
    inputs.forEach(({ name, shapes, shapeBy, preset }, position) => {
      const choice =
        entries[inputs.findIndex((other) => other.name === shapeBy)]?.numbers[0] ?? preset;
      entries[position].isBoxes = name.startsWith("boxes");
      entries[position].isBatched = shapes?.[choice].startsWith("...");
      entries[position].axes = shapes?.[choice].split(", ").filter((axis) => axis !== "...");
    });
    return entries;
  }

  /** Returns the outputs. The entries' tensors must be in the module's memory. */
  #run(label, { name, index, inputs, outputs }, entries) {
    const wasm = this.#wasm;
    const valueAt = (position) =>
      new Float64Array(
        wasm.memory.buffer,
        this.#values + position * VALUE_LENGTH * 8,
        VALUE_LENGTH,
      );
    entries.forEach(({ numbers, where, tensor, type, dims, rowLength = 0 }, position) => {
      const fields = numbers ?? [
        tensor.addressIn(wasm, where),
        dims.length,
        ...dlpackType(type),
        rowLength,
        ...dims,
      ];
      valueAt(position).fill(0).set(fields);
    });
    const message = wasm.v4d_wasm_run(index, this.#values);
    if (message) throw new Error(readText(wasm, message).replace(name, label));
    return Array.from({ length: outputs }, (_, position) => {
      const [address, rank, code, bits, , ...dims] = valueAt(inputs.length + position);
      return new Tensor(wasm, address, typeFromDlpack(code, bits), dims.slice(0, rank));
    });
  }

  /** The results are Tensors if any input is one, and flat arrays if all inputs are. */
  call(name, given, label = name) {
    const operator = this.#described.get(name);
    if (!operator) throw new TypeError(`there is no operator ${describe(name)}`);
    const entries = this.#read(label, operator, given);
    const tensors = entries.filter(({ numbers }) => !numbers);
    const stays = tensors.some(({ tensor }) => tensor);
    const isFlat = tensors.every(({ dims }) => !dims);
    inferShapes(tensors);
    tensors.filter(({ isBoxes }) => isBoxes).forEach(skipFurtherColumns);
    broadcast(tensors.filter(({ isBatched }) => isBatched));
    // Copying one array in may grow the memory, and so detach another that is a view of it.
    for (const entry of tensors.filter(({ data }) => data?.buffer === this.#wasm.memory.buffer)) {
      entry.data = entry.data.slice();
    }
    const temporaries = [];
    try {
      for (const entry of tensors.filter(({ tensor }) => !tensor)) {
        entry.tensor = Tensor.copyOf(this.#wasm, entry.where, entry);
        temporaries.push(entry.tensor);
      }
      const outputs = this.#run(label, operator, entries);
      if (stays) return outputs;
      temporaries.push(...outputs);
      return outputs.map((output) => (isFlat ? output.read().data : output.read()));
    } finally {
      for (const tensor of temporaries) tensor.free();
    }
  }
}
