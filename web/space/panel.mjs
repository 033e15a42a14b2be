// What the three panels have in common.

export const BLUE = "#2463c9";
export const ORANGE = "#e2610a";

/** Numbers from 0 to 1, the same on every visit. */
export function seededRandom() {
  let state = 12345;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

/** Browsers compile a kernel at its first call and round their clocks, so this repeats the call. */
export function timed(call) {
  call();
  const start = performance.now();
  for (let calls = 1; ; calls++) {
    const result = call();
    const elapsed = performance.now() - start;
    if (elapsed >= 5) return [result, `${(elapsed / calls).toFixed(2)} ms`];
  }
}

/** Calls `draw` with a cleared canvas and the sliders' values, now and whenever one moves. */
export function follow(section, draw) {
  const context = section.querySelector("canvas").getContext("2d");
  const update = () => {
    const sliders = [...section.querySelectorAll("input")];
    context.reset();
    const values = Object.fromEntries(sliders.map((each) => [each.name, each.valueAsNumber]));
    section.querySelector("output").textContent = draw(context, values);
  };
  section.addEventListener("input", update);
  update();
}
