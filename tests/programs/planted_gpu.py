"""Programs for the simulated GPU, each with one bottleneck. Usage: NAME planted|repaired

A comment names the finding that belongs on its line.
"""

import ctypes
import os
import sys
import time
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
STEPS = 16


def kernel(name, duration_us):
    """The arguments that launch it. The simulated GPU runs a `spin` for as long as it is told."""
    function, duration_ns = c_void_p(), c_int64(duration_us * 1000)
    cuda.cuModuleGetFunction(byref(function), None, f"{name}_spin".encode())
    parameters = (c_void_p * 1)(ctypes.addressof(duration_ns))
    parameters.keeps_alive = duration_ns
    return function, 1, 1, 1, 1, 1, 1, 0, None, parameters, None


def think(duration_ms):
    end_s = time.thread_time() + duration_ms / 1000
    while time.thread_time() < end_s:
        sum(range(500))


def reading_the_loss(is_repaired):
    forward = kernel("forward", 4000)
    for _ in range(STEPS):
        think(1 if is_repaired else 2)
        cuda.cuLaunchKernel(*forward)
        if not is_repaired:
            cuda.cuMemcpyDtoH_v2(None, None, c_size_t(4))  # needless-sync


def uploading_batches(is_repaired):
    forward, size = kernel("forward", 2000), c_size_t(30_000_000)
    for _ in range(STEPS):
        if is_repaired:
            cuda.cuMemcpyHtoDAsync_v2(None, None, size, None)
        else:
            cuda.cuMemcpyHtoD_v2(None, None, size)  # pageable-copies
        cuda.cuLaunchKernel(*forward)


def uploading_values(is_repaired):
    forward = kernel("forward", 300)
    for _ in range(STEPS):
        for _ in range(1 if is_repaired else 200):
            size = c_size_t(400 * 200 if is_repaired else 400)
            cuda.cuMemcpyHtoDAsync_v2(None, None, size, None)  # tiny-copies
        cuda.cuLaunchKernel(*forward)


def allocating_scratch(is_repaired):
    forward, address = kernel("forward", 1000), c_uint64()
    for step in range(STEPS):
        if step == 0 or not is_repaired:
            cuda.cuMemAlloc_v2(byref(address), c_size_t(1 << 20))  # allocation-in-loop
        cuda.cuLaunchKernel(*forward)


def updating_each_weight(is_repaired):
    update, stream, graph = kernel("update", 2), c_void_p(), c_void_p()
    if is_repaired:
        cuda.cuStreamCreate(byref(stream), 1)
        cuda.cuStreamBeginCapture_v2(stream, 0)
        for _ in range(200):
            cuda.cuLaunchKernel(*update[:8], stream, *update[9:])
        cuda.cuStreamEndCapture(stream, byref(graph))
        cuda.cuGraphInstantiateWithFlags(byref(graph), graph, c_uint64(0))
    for _ in range(STEPS):
        if is_repaired:
            cuda.cuGraphLaunch(graph, stream)
        for _ in range(0 if is_repaired else 200):
            # A framework's dispatch. Without it a fast machine keeps the GPU busy.
            think(0.02)
            cuda.cuLaunchKernel(*update)  # small-kernels


def touching_managed_memory(is_repaired):
    stencil, address = kernel("stencil", 5000), c_uint64()
    cuda.cuMemAllocManaged(byref(address), c_size_t(1 << 20), 1)
    for _ in range(STEPS):
        if is_repaired:
            cuda.cuMemPrefetchAsync(address, c_size_t(1 << 20), 0, None)
        cuda.cuLaunchKernel(*stencil)  # page-fault-storm
        for _ in range(0 if is_repaired else 250):
            cuda.simulatedTouch(address, c_size_t(4096), True)


def running_hot(is_repaired):
    train = kernel("train", 50_000)
    for step in range(12):
        if step == 4 and not is_repaired:
            open("overheated", "w").close()
        cuda.cuLaunchKernel(*train)  # gpu-throttled
        if step in (3, 11):
            cuda.cuCtxSynchronize()
    if not is_repaired:
        os.remove("overheated")


def evaluating_now_and_then(is_repaired):
    forward, evaluate = kernel("forward", 3000), kernel("evaluate", 25_000)
    for step in range(STEPS):
        cuda.cuLaunchKernel(*forward)
        if step in (6, 13) and not is_repaired:
            cuda.cuLaunchKernel(*evaluate)  # slow-steps


def reducing_gradients(is_repaired):
    backward, all_reduce = kernel("backward", 2000), kernel("ncclDevKernel_AllReduce", 3000)
    for _ in range(STEPS):
        cuda.cuLaunchKernel(*backward)
        if not is_repaired:
            cuda.cuLaunchKernel(*all_reduce)  # exposed-communication


def tokenizing_in_the_loop(is_repaired):
    forward = kernel("forward", 1000)
    for _ in range(STEPS):
        if not is_repaired:
            assert [number * number % 7 for number in range(80_000)]  # python-bound
        cuda.cuLaunchKernel(*forward)


def loading_a_library(is_repaired):
    if not is_repaired:
        cuda.cuLibraryLoadData(None, None, None, None, 0, None, None, 0)  # start-up
    cuda.cuLaunchKernel(*kernel("solve", 10_000 if not is_repaired else 800_000))


if __name__ == "__main__":
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0)
    globals()[sys.argv[1]](sys.argv[2] == "repaired")
    cuda.cuCtxSynchronize()
