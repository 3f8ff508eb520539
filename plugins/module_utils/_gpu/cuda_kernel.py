"""The kernel that one GPU computes, the host's program for it, and what its answer or the probe pod's means."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from .cuda import PROCESS

TIMEOUT = 60
BLOCKS, THREADS = 256, 32  # more blocks than a GPU has multiprocessors
WORDS = BLOCKS * THREADS
# Each thread stores a word made from its index and a seed. The driver compiles so old a target for any later GPU.
PTX = """
.version 6.5
.target sm_30
.address_size 64

.visible .entry scramble(.param .u64 words, .param .u32 seed)
{
    .reg .u32 %block, %threads, %thread, %index, %word, %high;
    .reg .u64 %address, %offset;

    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %threads, %thread;

    ld.param.u32 %word, [seed];
    mad.lo.u32 %word, %index, 1000000007, %word;
    shr.u32 %high, %word, 15;
    xor.b32 %word, %word, %high;

    ld.param.u64 %address, [words];
    cvta.to.global.u64 %address, %address;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %address, %offset;
    st.global.u32 [%address], %word;
    ret;
}
"""
# Each call's parameters, as ctypes names them. Without `_v2`, sizes and device pointers have 32 bits.
CALLS = {
    "cuInit": ["uint"],
    "cuDeviceGet": ["void_p", "int"],
    "cuDeviceGetAttribute": ["void_p", "int", "int"],
    "cuDevicePrimaryCtxRetain": ["void_p", "int"],
    "cuCtxSetCurrent": ["void_p"],
    "cuModuleLoadData": ["void_p", "void_p"],
    "cuModuleGetFunction": ["void_p", "void_p", "void_p"],
    "cuMemAlloc_v2": ["void_p", "size_t"],
    "cuLaunchKernel": ["void_p", *["uint"] * 7, "void_p", "void_p", "void_p"],
    "cuCtxSynchronize": [],
    "cuMemcpyDtoH_v2": ["void_p", "uint64", "size_t"],
}
COMPUTE_MODE = 20  # a CUdevice_attribute
HARDWARE_ERRORS = {214: "ECC_UNCORRECTABLE", 220: "NVLINK_UNCORRECTABLE", 226: "CONTAINED"}
BUSY_ERRORS = {2: "OUT_OF_MEMORY", 46: "DEVICE_UNAVAILABLE"}
OTHER_ERRORS = {
    100: "NO_DEVICE",
    102: "DEVICE_NOT_LICENSED",
    218: "INVALID_PTX",
    221: "JIT_COMPILER_NOT_FOUND",
    222: "UNSUPPORTED_PTX_VERSION",
    223: "JIT_COMPILATION_DISABLED",
    700: "ILLEGAL_ADDRESS",
    719: "LAUNCH_FAILED",
    802: "SYSTEM_NOT_READY",
    803: "SYSTEM_DRIVER_MISMATCH",
    804: "COMPAT_NOT_SUPPORTED_ON_DEVICE",
    999: "UNKNOWN",
}
ENVIRONMENT = {"CUDA_CACHE_DISABLE": "1"}  # or the compiled kernel is kept in the user's home
EXCLUSIVE_PROCESS = "3"
# It takes the first device, and ends itself if nobody else does. An argument is a compute mode that it may run in too.
PROGRAM = f"""
import ctypes, os, sys
from ctypes import byref

def answer(*words):
    print("kernel:", *words, flush=True)
    os._exit(0)

def call(name, *arguments):
    function = getattr(cuda, name)
    function.argtypes = [getattr(ctypes, "c_" + kind) for kind in {CALLS!r}[name]]
    code = function(*arguments)
    if code:
        answer(name, code)

def scramble(index):
    word = (index * 1000000007 + seed.value) % 2 ** 32
    return word ^ (word >> 15)

print("started", flush=True)
libc = ctypes.CDLL(None)
libc.prctl(15, b"{PROCESS}")  # PR_SET_NAME
libc.alarm({TIMEOUT + 5})
cuda = ctypes.CDLL("libcuda.so.1")
device, mode = ctypes.c_int(), ctypes.c_int()
call("cuInit", 0)
call("cuDeviceGet", byref(device), 0)
call("cuDeviceGetAttribute", byref(mode), {COMPUTE_MODE}, device)
if mode.value and str(mode.value) not in sys.argv:
    answer("mode", mode.value)

context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
call("cuDevicePrimaryCtxRetain", byref(context), device)
call("cuCtxSetCurrent", context)
call("cuModuleLoadData", byref(module), {PTX.encode()!r})
call("cuModuleGetFunction", byref(kernel), module, b"scramble")

words, address = (ctypes.c_uint32 * {WORDS})(), ctypes.c_uint64()
seed = ctypes.c_uint32.from_buffer_copy(os.urandom(4))
parameters = (ctypes.c_void_p * 2)(ctypes.addressof(address), ctypes.addressof(seed))
call("cuMemAlloc_v2", byref(address), ctypes.sizeof(words))
call("cuLaunchKernel", kernel, {BLOCKS}, 1, 1, {THREADS}, 1, 1, 0, None, parameters, None)
call("cuCtxSynchronize")
call("cuMemcpyDtoH_v2", words, address, ctypes.sizeof(words))
answer("wrong", sum(word != scramble(index) for index, word in enumerate(words)))
"""
# `garbled` is most words wrong, which a mistake in the program would give too.
Verdict = Literal["right", "faulty", "garbled", "busy", "no_cuda", "not_run", "unknown"]
_NO_CUDA = (("cuInit", 100), ("cuInit", 999), ("cuModuleLoadData", 221))
FAULT = "a GPU does not compute rightly"
RESET = "Drain the node and reset the GPU, as gpunode.stack.heal does. If it fails again, have it replaced."
DOUBT = "the CUDA kernel gave no result that tells of the GPU"
TRY_A_JOB = "Run a CUDA job of your own there. If that works, the check is at fault: please report it."


@dataclass(frozen=True)
class Proof:
    verdict: Verdict
    detail: str = ""


def read(printed: str) -> Proof:
    found = re.search(r"(?m)^kernel: (\w+) (\d{1,9})$", printed)
    if not found:
        before, started, after = f"\n{printed}".partition("\nstarted\n")
        last_words = (after if started else before).strip().splitlines() or ["without a word"]
        detail = f"the kernel's process {'ended' if started else 'did not start'}: {last_words[-1][:200]}"
        return Proof("unknown" if started else "not_run", detail)
    step, number = found[1], int(found[2])
    if step == "mode":
        return Proof("busy", "in exclusive or prohibited compute mode")
    if step == "wrong":
        detail = f"{number} of the kernel's {WORDS} results are wrong"
        return Proof("garbled" if number > WORDS / 2 else "faulty", detail) if number else Proof("right")
    name = {**HARDWARE_ERRORS, **BUSY_ERRORS, **OTHER_ERRORS}.get(number)
    detail = f"{step} gives {number}" + (f" (CUDA_ERROR_{name})" if name else "")
    if number in HARDWARE_ERRORS:
        return Proof("faulty", detail)
    if number in BUSY_ERRORS:
        return Proof("busy", f"too busy, as {detail}")
    return Proof("no_cuda" if (step, number) in _NO_CUDA else "unknown", detail)
