"""Builds the C kernels into vis4d_ops._native and into the operator library for ONNX Runtime.
Those two need only a C compiler.

Where the build can see torch 2.10 or later, it also links them into the libtorch extension.
Where it finds nvcc, it also builds the CUDA kernels.
"""

import json
import os
import platform
import re
import runpy
import sys
import sysconfig
import tempfile
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

try:
    from setuptools.command.editable_wheel import editable_wheel
except ImportError:  # `make test-gpu` runs build_ext with whichever setuptools is installed.
    from setuptools import Command as editable_wheel  # type: ignore[assignment]

WINDOWS = sys.platform == "win32"
INCLUDES = ["csrc", "csrc/include"]

# These follow the user's CFLAGS and override them, because fast math would break the exactness.
# There is no -fopenmp, because the kernels use the OpenMP runtime that torch has loaded.
FLAGS = [
    "-std=c11",
    "-O3",
    "-g0",
    "-fno-fast-math",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fvisibility=hidden",
]
CXX_FLAGS = ["-std=c++17", "-O2", "-g0", "-fvisibility=hidden", "-fvisibility-inlines-hidden"]

ARCHITECTURE_PROBE = """
#ifndef __{}__
#error another architecture
#endif
int main(void) {{ return 0; }}
"""

FORWARDING_PACKAGE = """# An editable install of vis4d-ops made this. It leads to the checkout.
import sys
from importlib.util import module_from_spec, spec_from_file_location

spec = spec_from_file_location(__name__, {!r})
sys.modules[__name__] = module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
"""


def files(*patterns: str) -> list[str]:
    return sorted(path.as_posix() for pattern in patterns for path in Path("csrc").glob(pattern))


def version() -> str:
    header = Path("csrc/include/vis4d_ops.h").read_text()
    return str(re.findall(r'#define V4D_VERSION "(.+)"', header)[0])


def windows_machine() -> str:
    return "aarch64" if sysconfig.get_platform() == "win-arm64" else "x86_64"


def find_libtorch() -> Path | None:
    """torch's folder, if it has the stable ABI of 2.10. Importing torch is slow, and may fail."""
    spec = find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    return folder if folder and (folder / "include/torch/csrc/stable/c/shim.h").exists() else None


class BuildKernels(build_ext):
    """Compiles the folders named cpu once per instruction set, and everything else once."""

    def build_extensions(self) -> None:
        # Always rebuild, because setuptools doesn't notice new objects or changed flags.
        self.force = True
        if WINDOWS:
            self.use_zig()
        per_isa = files("**/cpu/*.c")
        common = sorted(set(files("**/*.c")) - set(per_isa) - set(files("bindings/*/*.c")))
        jobs = [(source, "common", FLAGS) for source in common]
        for name, flags in self.instruction_sets().items():
            isa_flags = [*FLAGS, f"-DV4D_ISA={name}", *flags.split()]
            jobs += [(source, name, isa_flags) for source in per_isa]
        kernels = self.compile_objects(jobs)

        native, onnxruntime, libtorch, cuda = self.extensions
        for extension in (native, onnxruntime):
            extension.extra_objects = kernels
            self.build_extension(extension)
        if WINDOWS:
            # Both would have to be built by MSVC.
            for setting in ("VIS4D_OPS_LIBTORCH", "VIS4D_OPS_CUDA"):
                if os.environ.get(setting) == "1":
                    sys.exit(f"{setting} is 1, but that part can't be built on Windows")
            return
        self.try_libtorch(libtorch, kernels)
        self.try_cuda(cuda)

    def run(self) -> None:
        if self.inplace:
            for optional in self.extensions[2:]:
                self.remove_earlier(optional)
        super().run()

    def use_zig(self) -> None:
        from distutils.ccompiler import new_compiler  # setuptools has supplied it by now.

        zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{windows_machine()}-windows-gnu"]
        self.compiler = new_compiler(compiler="unix")
        self.compiler.set_executables(compiler_so=zig, linker_so=[*zig, "-shared", "-s"])
        self.compiler.set_include_dirs(self.include_dirs)
        self.compiler.set_library_dirs(self.library_dirs)

    def get_libraries(self, ext: Any) -> list[str]:
        # On Windows, setuptools would tie the module to the building Python's own DLL.
        return ["python3"] if WINDOWS else super().get_libraries(ext)

    def remove_earlier(self, ext: Extension) -> None:
        """Deletes an earlier build's library, which would still load if this build makes none."""
        Path(self.get_ext_fullpath(ext.name)).unlink(missing_ok=True)

    def try_libtorch(self, ext: Extension, kernels: list[str]) -> None:
        self.remove_earlier(ext)
        setting, torch = os.environ.get("VIS4D_OPS_LIBTORCH"), find_libtorch()
        if setting == "1" and not torch:
            sys.exit(
                "VIS4D_OPS_LIBTORCH is 1, but this build can't see torch 2.10 or later: "
                "install it, and pass --no-build-isolation"
            )
        if setting == "0" or not torch:
            return
        flags = [*CXX_FLAGS, "-isystem", str(torch / "include")]
        # No run path, so that the extension binds to whichever libtorch is loaded at run time.
        ext.library_dirs, ext.extra_compile_args = [str(torch / "lib")], flags
        jobs = [
            (source, "torch", flags)
            for source in files("bindings/torch/*.cpp")
            if source not in ext.sources
        ]
        try:
            ext.extra_objects = kernels + self.compile_objects(jobs)
            self.build_extension(ext)
        except CCompilerError as error:
            if setting == "1":
                raise
            print(
                f"warning: vis4d-ops goes without its libtorch extension: {error}", file=sys.stderr
            )

    def try_cuda(self, ext: Extension) -> None:
        self.remove_earlier(ext)
        toolkit = runpy.run_path("csrc/runtime/cuda/toolkit.py")
        setting = os.environ.get("VIS4D_OPS_CUDA")
        if setting == "0":
            return
        try:
            if command := toolkit["find_command"]():
                temporary = os.path.join(self.build_temp, "cuda")
                toolkit["build"](command, self.get_ext_fullpath(ext.name), temporary)
            elif setting == "1":
                raise toolkit["ToolkitError"]("there is no nvcc: put it on PATH, or set CUDA_HOME")
        except toolkit["ToolkitError"] as error:
            self.remove_earlier(ext)
            if setting == "1":
                sys.exit(f"VIS4D_OPS_CUDA is 1, but {error}")
            print(f"warning: vis4d-ops goes without its CUDA kernels: {error}", file=sys.stderr)

    def compile_objects(self, jobs: Sequence[tuple[str, str, list[str]]]) -> list[str]:
        def compile_one(source: str, folder: str, flags: list[str]) -> str:
            output = os.path.join(self.build_temp, folder)
            objects = self.compiler.compile([source], output, [], INCLUDES, extra_postargs=flags)
            return str(objects[0])

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            return list(pool.map(lambda job: compile_one(*job), jobs))

    def instruction_sets(self) -> dict[str, str]:
        """The target's instruction sets and flags. Asks the compiler, as it may cross-compile."""
        table: dict[str, dict[str, str]] = json.loads(
            Path("csrc/runtime/instruction_sets.json").read_text()
        )
        for architecture, sets in table.items():
            if architecture != "other" and self.builds_for(architecture):
                return sets
        return table["other"]

    def builds_for(self, architecture: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(ARCHITECTURE_PROBE.format(architecture))
            try:
                self.compiler.compile([str(source)], folder)
            except CCompilerError:
                return False
        return True


class EditableWheel(editable_wheel):
    """Also installs a vis4d_cuda_ops package in site-packages, which forwards to the checkout's.

    Python looks in an editable install only after it has searched site-packages, where the original
    package's compiled module may be. Within one folder, a package wins over a module.
    """

    def run(self) -> None:
        super().run()
        wheel = max(Path(str(self.dist_dir)).glob("*.whl"), key=os.path.getmtime)
        with zipfile.ZipFile(wheel) as archive:
            contents = {name: archive.read(name) for name in archive.namelist()}
        name = "vis4d_cuda_ops/__init__.py"
        contents[name] = FORWARDING_PACKAGE.format(str(Path(name).resolve())).encode()
        digest = urlsafe_b64encode(sha256(contents[name]).digest()).decode().rstrip("=")
        record = next(each for each in contents if each.endswith(".dist-info/RECORD"))
        contents[record] += f"{name},sha256={digest},{len(contents[name])}\n".encode()
        with zipfile.ZipFile(wheel, "w") as archive:
            for each, content in contents.items():
                archive.writestr(each, content)


if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        "vis4d-ops can't be built for free-threaded Python, which lacks the stable ABI that its "
        "module uses. Use a build of Python with the GIL"
    )

if sys.platform == "darwin":
    # python.org's Python asks for two architectures at once, and each has its own kernels.
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")

setup(
    version=version(),
    ext_modules=[
        Extension(
            "vis4d_ops._native",
            sources=files("bindings/python/*.c"),
            include_dirs=INCLUDES,
            libraries=["m"],
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            extra_compile_args=FLAGS,
            py_limited_api=True,
        ),
        # The rest are shared libraries, not modules. With abi3 names, one wheel serves all Pythons.
        Extension(
            "vis4d_ops._onnxruntime_ops",
            sources=files("bindings/onnxruntime/*.c"),
            include_dirs=INCLUDES,
            libraries=["m"],
            extra_compile_args=FLAGS,
            py_limited_api=True,
        ),
        Extension(
            "vis4d_ops._libtorch_kernels",
            sources=["csrc/bindings/torch/operators.cpp"],
            include_dirs=INCLUDES,
            libraries=["torch_cpu", "m"],
            py_limited_api=True,
            optional=True,
        ),
        # nvcc builds this one.
        Extension("vis4d_ops._cuda_kernels", sources=[], py_limited_api=True, optional=True),
    ],
    cmdclass={"build_ext": BuildKernels, "editable_wheel": EditableWheel},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
