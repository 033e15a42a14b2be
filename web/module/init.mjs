// Loads the kernels.
import { FUNCTIONS } from "./functions.mjs";
import { Operators } from "./operators.mjs";
import { readArray, Tensor } from "./tensors.mjs";

async function download(source) {
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
    // The name is a variable, so that a bundler for the browser doesn't look for that module.
    const name = "node:fs/promises";
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ name);
    return readFile(/^file:/.test(source) ? new URL(source) : source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`vis4d-ops can't load ${source}: HTTP ${response.status}`);
  return response.arrayBuffer();
}

export default async function init(source = new URL("vis4d_ops.wasm", import.meta.url)) {
  const isAddress = typeof source === "string" || source instanceof URL;
  const loaded = await WebAssembly.instantiate(isAddress ? await download(source) : source);
  const wasm = (loaded.instance ?? loaded).exports;
  wasm._initialize();
  const operators = new Operators(wasm);
  const ops = {
    version: operators.version,
    tensor: (given) => Tensor.copyOf(wasm, "tensor", readArray("tensor: its argument", given)),
    call: (name, inputs) => operators.call(name, inputs),
    memoryBytes: () => wasm.memory.buffer.byteLength,
  };
  for (const [label, translate] of Object.entries(FUNCTIONS)) {
    ops[label] = (...given) => {
      if (given.length >= translate.length) {
        throw new TypeError(
          `${label} takes at most ${translate.length - 1} arguments, got ${given.length}`,
        );
      }
      const [name, inputs, names] = translate(label, ...given);
      const results = operators.call(name, inputs, label);
      return names ? Object.fromEntries(names.map((each, i) => [each, results[i]])) : results[0];
    };
  }
  return ops;
}
