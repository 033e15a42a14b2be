"""The one list of cases, with each operator that it calls run by the JavaScript module."""

from base64 import b64decode, b64encode

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._testing.cases import CASES, outcome
from vis4d_ops._testing.self_check import difference

CALL = """(ops, [name, inputs]) => {
  const arrays = {
    float32: Float32Array, float64: Float64Array, int32: Int32Array, int64: BigInt64Array,
  };
  for (const [key, value] of Object.entries(inputs).filter(([, value]) => value?.dims)) {
    const { buffer } = Uint8Array.from(atob(value.data), (letter) => letter.charCodeAt(0));
    inputs[key] = ops.tensor({ ...value, data: new (arrays[value.type] ?? Uint16Array)(buffer) });
  }
  const outputs = ops.call(name, inputs);
  const results = outputs.map(({ data, dims, type }) => {
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    const letters = Array.from(bytes, (byte) => String.fromCharCode(byte));
    return { dims, type, data: btoa(letters.join("")) };
  });
  for (const tensor of [...outputs, ...Object.values(inputs)]) tensor?.free?.();
  return results;
}"""


def to_json(argument, value):
    if isinstance(value, torch.Tensor):
        numbers = value.detach().flatten().clone(memory_format=torch.contiguous_format)
        data = b64encode(numbers.view(torch.uint8).numpy().tobytes()).decode()
        return {"data": data, "dims": list(value.shape), "type": str(value.dtype)[len("torch.") :]}
    if argument.kind == "enum":
        return argument.choices[value]
    return bool(value) if argument.kind == "bool" else value


def from_json(data, dims, type):
    dtype = getattr(torch, type)
    numbers = torch.frombuffer(bytearray(b64decode(data)), dtype=dtype) if data else torch.empty(0)
    return numbers.to(dtype).view(dims)


class InJavaScript(TorchDispatchMode):
    def __init__(self, js):
        super().__init__()
        self.js, self.calls = js, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace != "vis4d":
            return operator(*args, **(kwargs or {}))
        description = DESCRIPTIONS[operator.name().removeprefix("vis4d::")]
        values, arguments = description.values(args), description.arguments
        inputs = {arguments[s].name: to_json(arguments[s], values[s]) for s in description.inputs}
        results = [from_json(**each) for each in self.js(CALL, [description.name, inputs])]
        self.calls += 1
        return tuple(results) if len(results) > 1 else results[0]


# The operator that writes into its caller's tensors is only for vis4d_cuda_ops.
@pytest.mark.parametrize("name", [name for name in CASES if name != "add_to_gradient"])
def test_a_case_gives_the_native_results_and_gradients(js, name):
    case = CASES[name]
    for size, dtype in [(0, dtype) for dtype in case.dtypes] + [(case.large, case.dtypes[0])]:
        with InJavaScript(js) as mode:
            results = outcome(case.call, case.leaves(size, dtype))
        assert mode.calls
        expected = outcome(case.call, case.leaves(size, dtype))
        assert not any(difference(*pair) for pair in zip(results, expected, strict=True))
