"""Finds nvcc, and says how to call it. setup.py calls `build`, and CMake runs this file."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
CSRC = FOLDER.parents[1]
FLAGS = ["-std=c++17", "-O2", "-Xcompiler=-fPIC,-fvisibility=hidden"]
# Older cards have no atomic addition of doubles.
OLDEST = 60


class ToolkitError(Exception):
    pass


def find_nvcc() -> str | None:
    """A CUDA_HOME that is set is the only place to look."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return shutil.which("nvcc", path=os.path.join(home, "bin"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def run(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise ToolkitError(f"{command[0]} can't be run: {error}") from None
    if done.returncode != 0:
        raise ToolkitError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def architecture_flags(wanted: str, known: set[int]) -> list[str]:
    """`wanted` is as TORCH_CUDA_ARCH_LIST has it. Cards that the toolkit lacks are left out."""
    if wanted == "native":
        return ["-arch=native"]
    names = json.loads((FOLDER / "architectures.json").read_text())
    # As for torch, +PTX may follow a name.
    entries = re.sub(
        r"\b[A-Za-z]+(\+T[a-z]+)?",
        lambda name: names.get(name[0], name[0]),
        (wanted or "default").replace(";", " "),
    )
    flags, newest = [], 0
    for entry in entries.split():
        if not (parts := re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", entry)):
            raise ToolkitError(
                f"TORCH_CUDA_ARCH_LIST must be native or like 8.6;9.0+PTX, got {entry!r}"
            )
        number = int(parts[1] + parts[2])
        if number in known and number >= OLDEST:
            codes = ["sm", "compute"] if parts[4] else ["sm"]
            name, newest = f"{number}{parts[3]}", max(newest, number)
            flags += [f"-gencode=arch=compute_{name},code={code}_{name}" for code in codes]
        elif wanted:
            print(f"warning: vis4d-ops can't be built for {entry} with this nvcc", file=sys.stderr)
    if not flags:
        raise ToolkitError(f"this nvcc builds for none of {entries}")
    if not wanted:
        # The driver compiles this for cards that are newer still.
        flags.append(f"-gencode=arch=compute_{newest},code=compute_{newest}")
    return list(dict.fromkeys(flags))


def find_command() -> list[str] | None:
    """nvcc with its flags, for compiling and for linking alike. None if there is no nvcc."""
    nvcc = find_nvcc()
    if not nvcc:
        return None
    known = set(map(int, re.findall(r"compute_(\d+)", run(nvcc, "--list-gpu-arch"))))
    cards = architecture_flags(os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip(), known)
    # With the runtime built in, the library loads where there is no driver.
    return [nvcc, *FLAGS, *cards, "-cudart=static", f"-I{CSRC}", f"-I{CSRC}/include"]


def build(command: list[str], library: str, temporary: str) -> None:
    for folder in (Path(temporary), Path(library).parent):
        folder.mkdir(parents=True, exist_ok=True)
    jobs = min(os.cpu_count() or 1, 8)

    def compile_one(source: Path) -> str:
        output = os.path.join(temporary, f"{source.stem}.o")
        run(*command, f"--threads={jobs}", "-c", str(source), "-o", output)
        return output

    with ThreadPoolExecutor(min(jobs, 4)) as pool:
        objects = list(pool.map(compile_one, sorted(CSRC.rglob("*.cu"))))
    run(*command, "-shared", *objects, "-o", library)


def print_for_cmake() -> None:
    """Tries the command first, so that CMake can still build the rest without a broken toolkit."""
    try:
        if command := find_command():
            with tempfile.TemporaryDirectory() as folder:
                run(*command, "-shared", str(FOLDER / "library.cu"), "-o", f"{folder}/probe")
            print(";".join(command), end="")
    except ToolkitError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    print_for_cmake()
