"""CUDA libraries that do nothing, against which ONNX Runtime's real CUDA provider loads and partitions graphs."""

import re
import subprocess
from collections import defaultdict

from machine import program

# Every other function returns 0, which means success. cudaDeviceProp has its compute capability at byte 360.
_BODIES = {
    "cudaGetDeviceCount": "int NAME(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "int NAME(int *device) { *device = 0; return 0; }",
    "cudaGetDeviceProperties": "int NAME(int *fields) { for (int i = 72; i < 100; i++) fields[i] = 8; return 0; }",
    **dict.fromkeys(
        ("cudaMalloc", "cudaMallocHost", "cudaHostAlloc"),
        "int NAME(void **address, size_t size) { *address = malloc(size); return 0; }",
    ),
    **dict.fromkeys(("cudaGetErrorString", "cudaGetErrorName"), 'const char *NAME() { return "stub"; }'),
}


def write_cuda_stubs(provider, folder):
    """One library in `folder` for each that the `provider` links to. There is no cuDNN, which it opens by itself."""
    listing = subprocess.check_output([program("nm"), "-D", "--undefined-only", provider], text=True)
    libraries = defaultdict(list, {"libcurand.so.10": []})
    for name, library in re.findall(r" U (_*cu\w+)(?:@(\S+))?", listing):
        libraries[library or "libcuda.so.1"].append(name)
    folder.mkdir()
    for library, names in libraries.items():
        bodies = (_BODIES.get(name, "int NAME() { return 0; }").replace("NAME", name) for name in names)
        (folder / "stub.c").write_text("\n".join(["#include <stdlib.h>", *bodies]))
        versioned = f"-Wl,--default-symver,-soname,{library}"
        subprocess.run(
            [program("gcc"), "-shared", "-fPIC", versioned, "-o", library, "stub.c"], cwd=folder, check=True
        )
    return folder
