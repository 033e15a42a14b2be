"""Builds the C kernels into vis4d_ops._native. Needs a C compiler, and neither torch nor CMake."""

import json
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

# These come after the user's CFLAGS and win: fast math would break the kernels' exactness.
FLAGS = [
    "-std=c11",
    "-O3",
    "-g0",
    "-fno-fast-math",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fvisibility=hidden",
]

OPENMP_PROBE = """
#include <omp.h>
int main(void) { return omp_get_max_threads() < 1; }
"""

ARCHITECTURE_PROBE = """
#ifndef __{}__
#error another architecture
#endif
int main(void) {{ return 0; }}
"""


def files(*patterns: str) -> list[str]:
    return sorted(path.as_posix() for pattern in patterns for path in Path("csrc").glob(pattern))


def version() -> str:
    header = Path("csrc/include/vis4d_ops.h").read_text()
    return str(re.findall(r'#define V4D_VERSION "(.+)"', header)[0])


class BuildKernels(build_ext):
    """Compiles csrc/cpu once per instruction set, and everything else once."""

    def build_extension(self, ext: Extension) -> None:
        openmp = self.openmp_flags()
        jobs = [(source, "common", openmp) for source in files("core/*.c", "math/*.c")]
        for name, flags in self.instruction_sets().items():
            isa_flags = [f"-DV4D_ISA={name}", *flags.split()]
            jobs += [(source, name, isa_flags) for source in files("cpu/*.c")]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            ext.extra_objects = list(pool.map(lambda job: self.compile_object(ext, *job), jobs))
        ext.extra_link_args = openmp
        # Fresh objects, and the flags in them, must not be passed over for an older module.
        self.force = True
        super().build_extension(ext)

    def compile_object(self, ext: Extension, source: str, folder: str, flags: list[str]) -> str:
        objects = self.compiler.compile(
            [source],
            output_dir=os.path.join(self.build_temp, folder),
            include_dirs=ext.include_dirs,
            extra_postargs=[*FLAGS, *flags],
        )
        return str(objects[0])

    def instruction_sets(self) -> dict[str, str]:
        """Asks the compiler, which may be building for another machine than this."""
        table: dict[str, dict[str, str]] = json.loads(
            Path("csrc/cpu/instruction_sets.json").read_text()
        )
        for architecture, sets in table.items():
            if architecture != "other" and self.builds(ARCHITECTURE_PROBE.format(architecture), []):
                return sets
        return table["other"]

    def openmp_flags(self) -> list[str]:
        if os.environ.get("VIS4D_OPS_OPENMP") == "0":
            reason = "VIS4D_OPS_OPENMP is 0"
        elif self.builds(OPENMP_PROBE, ["-fopenmp"]):
            return ["-fopenmp"]
        else:
            reason = "the compiler has no OpenMP"
        print(f"warning: vis4d-ops will run on one thread, because {reason}", file=sys.stderr)
        return []

    def builds(self, program: str, flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(program)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=flags)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags)
            except CCompilerError:
                return False
        return True


setup(
    version=version(),
    ext_modules=[
        Extension(
            "vis4d_ops._native",
            sources=files("python/*.c"),
            include_dirs=["csrc", "csrc/include"],
            libraries=["m"],
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            extra_compile_args=FLAGS,
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
