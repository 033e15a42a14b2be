"""Builds the JavaScript module: python web/build.py FOLDER. It needs PyPI's ziglang."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WEB = Path(__file__).resolve().parent
CSRC = WEB.parent / "csrc"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", "wasm32-wasi", "-msimd128", "-g0"]
COMPILE = [
    *("-std=c11", "-DNDEBUG", "-fno-math-errno", "-Wall", "-Wextra", "-Werror"),
    *("-DV4D_ISA=baseline", "-DV4D_VECTOR_BYTES=16", f"-I{CSRC}", f"-I{CSRC / 'include'}"),
]
#: The families that gain from -O2. For all, it would make the download a sixth larger than -Os.
UNROLLED = {"overlap", "nms", "join", "search"}
EXPORTS = "v4d_wasm_describe", "v4d_wasm_run", "malloc", "free"
# Zig puts the stack first, so overflowing it would trap and not overwrite data.
LINK = ["-Os", "-mexec-model=reactor", "-s", "-Wl,-z,stack-size=1048576"]
#: In the order in which they use one another.
SCRIPTS = "tensors.mjs", "operators.mjs", "functions.mjs", "init.mjs"


def compile_kernels(target: Path) -> None:
    others = {*CSRC.glob("bindings/*/*.c"), CSRC / "runtime/small_team.c"}
    sources = sorted({*CSRC.rglob("*.c")} - others | {*CSRC.glob("bindings/wasm/*.c")})
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [f"{folder}/{index}.o" for index in range(len(sources))]

        def compile_one(source: Path, output: str) -> None:
            level = "-O2" if source.parents[1].name in UNROLLED else "-Os"
            subprocess.run([*ZIG, level, *COMPILE, "-c", source, "-o", output], check=True)

        list(pool.map(compile_one, sources, objects))
        exports = [f"-Wl,--export={name}" for name in EXPORTS]
        subprocess.run([*ZIG, *LINK, *exports, *objects, "-o", target], check=True)


def joined_scripts() -> str:
    """One file, so that users copy only it and the kernels."""
    text = "\n".join((WEB / "module" / name).read_text("utf-8") for name in SCRIPTS)
    return re.sub(r'^import .* from "\./.*\n|^export (?!default)', "", text, flags=re.MULTILINE)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    compile_kernels(folder / "vis4d_ops.wasm")
    (folder / "vis4d_ops.mjs").write_text(joined_scripts(), "utf-8")
    shutil.copy(WEB / "module/vis4d_ops.d.mts", folder)
    shutil.copy(WEB.parent / "LICENSE", folder)
    header = (CSRC / "include/vis4d_ops.h").read_text("utf-8")
    package = {
        "name": "vis4d-ops",
        "version": re.findall(r'#define V4D_VERSION "(.+)"', header)[0],
        "description": "Exact, fast operators of 3D detection, in WebAssembly",
        "license": "Apache-2.0",
        "type": "module",
        "types": "./vis4d_ops.d.mts",
        "exports": {
            ".": {"types": "./vis4d_ops.d.mts", "default": "./vis4d_ops.mjs"},
            "./vis4d_ops.wasm": "./vis4d_ops.wasm",
        },
    }
    (folder / "package.json").write_text(json.dumps(package, indent=2) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
