// A stand-in libcuda. Kernels do not run: each takes its place on one simulated timeline.
#include "driver.h"

#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

struct CUfunc_st {
    std::string name;
};
struct CUgraph_st {
    std::vector<simulated::Work> nodes;
    // A graph with a condition is one WHILE node, whose body is `nodes`.
    uint32_t iterations = 1;
};
struct CUgraphExec_st {
    CUgraph_st graph;
    uint32_t id;
};
struct CUstream_st {
    uint32_t id;
    CUgraph capture = nullptr;
    uint32_t context = simulated::kContextId;
};
struct CUevent_st {
    std::atomic<int64_t> time_ns;
    uint32_t generation;

    CUevent_st(uint32_t made_in) : time_ns(0), generation(made_in) {}
    CUevent_st(const CUevent_st& other) : CUevent_st(other.generation) {}
};

namespace simulated {
namespace {

constexpr int64_t kLaunchLatencyNs = 4'000;
constexpr int64_t kWorkNs = 2'000;
constexpr uint8_t kPageable = 1, kPinned = 2, kDevice = 3, kManaged = 5;
constexpr uint32_t kToDevice = 1, kToHost = 2, kCpuFault = 3, kGpuFault = 4;
constexpr uint8_t kByUser = 1, kByFault = 2, kWrite = 2;
constexpr uint32_t kStreamSync = 3, kContextSync = 4, kEventSync = 1;

std::atomic<Tracer*> tracer;
std::atomic<bool> has_started, has_context;
std::atomic<uint32_t> last_correlation_id, last_stream_id{12}, last_graph_id;
std::atomic<int64_t> busy_until_ns;
std::atomic<uint64_t> last_node_id, next_address{0x7'0000'0000};
thread_local uint32_t current_correlation_id, current_runtime_id;
thread_local bool is_injecting, is_relaxed;
// What the next call shows to its callbacks.
thread_local const void* next_parameters;
thread_local const char* next_symbol;
std::atomic<uint32_t> context_generation, open_captures;
CUstream_st null_stream{7};
int context_handle;

CUstream_st& stream_of(CUstream stream) {
    return reinterpret_cast<uintptr_t>(stream) <= 2 ? null_stream : *stream;
}

void inject() {
    const char* path = getenv("CUDA_INJECTION64_PATH");
    void* library = path && !setting("no-injection") ? dlopen(path, RTLD_NOW) : nullptr;
    if (auto* start = reinterpret_cast<int (*)()>(library ? dlsym(library, "InitializeInjection")
                                                          : nullptr)) {
        is_injecting = true;
        // Twice, since clients must guard against that.
        if (start() != 1 || start() != 1) breach("InitializeInjection must return 1");
        is_injecting = false;
    }
    for (uint32_t number = 0; tracer && number < setting("devices", 1); ++number) {
        tracer.load()->device(number, setting("first-uuid", 1) + number);
    }
    if (tracer) tracer.load()->driver_ready();
    has_started = true;
}

uint64_t new_graph_node(uint64_t original_id) {
    uint64_t id = ++last_node_id;
    if (Tracer* listening = tracer) listening->graph_node(id, original_id);
    return id;
}

// Until it is queued, the work's end holds its duration.
Work enqueue(Work work, CUstream handle) {
    CUstream_st& stream = stream_of(handle);
    if (stream.capture) {
        work.graph_node_id = new_graph_node(0);
        return stream.capture->nodes.emplace_back(work);
    }
    int64_t duration_ns = work.end_ns ? work.end_ns : kWorkNs;
    int64_t busy_ns = busy_until_ns;
    do {
        work.start_ns = std::max(busy_ns, cupti_now_ns() + kLaunchLatencyNs);
        work.end_ns = work.start_ns + duration_ns;
    } while (!busy_until_ns.compare_exchange_weak(busy_ns, work.end_ns));
    work.stream = stream.id;
    work.context = stream.context;
    report(work);
    return work;
}

void run_graph(const CUgraphExec_st& executable, CUstream stream) {
    Work whole{Work::Graph};
    const std::vector<Work>& nodes = executable.graph.nodes;
    for (size_t i = 0; i < nodes.size() * executable.graph.iterations; ++i) {
        Work queued = enqueue(nodes[i % nodes.size()], stream);
        if (!whole.start_ns) whole = queued;
        whole.end_ns = queued.end_ns;
    }
    whole.type = Work::Graph;
    if (whole.start_ns) report(whole);
}

uint32_t change_memory(Work::Type type, CUdeviceptr address, size_t bytes, uint8_t memory) {
    Work change{type, cupti_now_ns()};
    change.address = address;
    change.bytes = bytes;
    change.destination_memory = memory;
    report(change);
    return CUDA_SUCCESS;
}

std::mutex sizes_mutex;
std::map<CUdeviceptr, std::pair<size_t, uint8_t>>& allocations() {
    static auto* all = new std::map<CUdeviceptr, std::pair<size_t, uint8_t>>;
    return *all;
}

uint32_t allocate(CUdeviceptr* address, size_t bytes, uint8_t memory) {
    if (int64_t slow_us = setting("allocation-us")) usleep(slow_us);
    *address = next_address.fetch_add((bytes | 0xffff) + 1);
    // The host may touch managed memory.
    if (memory == kManaged) {
        mmap(reinterpret_cast<void*>(*address), bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    }
    std::lock_guard lock(sizes_mutex);
    allocations()[*address] = {bytes, memory};
    return change_memory(Work::Allocation, *address, bytes, memory);
}

uint32_t release(CUdeviceptr address) {
    std::lock_guard lock(sizes_mutex);
    auto [bytes, memory] = allocations().at(address);
    return change_memory(Work::Release, address, bytes, memory);
}

void wait_until(int64_t time_ns) {
    for (int64_t left_ns; (left_ns = time_ns - cupti_now_ns()) >= 0;) {
        if (left_ns > 200'000) usleep(std::min<int64_t>(left_ns / 2000, 100'000));
    }
}

void report_unified(uint32_t counter, CUdeviceptr address, uint64_t value, uint8_t flags) {
    Work event{Work::Unified, cupti_now_ns()};
    event.end_ns = event.start_ns + kWorkNs;
    // Otherwise a fast machine would overlap the events, and they would cost less.
    wait_until(event.end_ns);
    event.detail = counter;
    event.address = address;
    event.bytes = value;
    event.source_memory = flags;
    report(event);
}

uint32_t synchronize(uint32_t kind, uint32_t stream, int64_t until_ns) {
    Work wait{Work::Sync, cupti_now_ns()};
    wait_until(until_ns);
    wait.end_ns = cupti_now_ns();
    wait.detail = kind;
    wait.stream = stream;
    report(wait);
    return CUDA_SUCCESS;
}

uint32_t transfer(Work::Type type, uint32_t kind, uint8_t from, uint8_t to, size_t bytes) {
    Work work{type};
    work.detail = kind;
    work.source_memory = from;
    work.destination_memory = to;
    work.bytes = bytes;
    static const int64_t bytes_per_us = setting("copy-bytes-per-us");
    if (bytes_per_us) work.end_ns = kWorkNs + bytes * 1000 / bytes_per_us;
    enqueue(work, nullptr);
    if (type != Work::Memset && from != kPinned) wait_until(busy_until_ns);
    return CUDA_SUCCESS;
}

uint32_t launch(CUfunction function, const CUlaunchConfig& shape, void** parameters) {
    if (!function || shape.blockDimX * shape.blockDimY * shape.blockDimZ > 1024) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    Work kernel{Work::Kernel};
    kernel.name = function->name.c_str();
    // A kernel named so lasts as many nanoseconds as its first parameter says.
    if (function->name.find("spin") != std::string::npos)
        kernel.end_ns = *static_cast<int64_t*>(parameters[0]);
    const unsigned sizes[] = {shape.gridDimX,  shape.gridDimY,  shape.gridDimZ,
                              shape.blockDimX, shape.blockDimY, shape.blockDimZ};
    std::copy(sizes, sizes + 3, kernel.grid);
    std::copy(sizes + 3, sizes + 6, kernel.block);
    kernel.dynamic_shared_bytes = shape.sharedMemBytes;
    enqueue(kernel, shape.hStream);
    return CUDA_SUCCESS;
}

// A cubin ends with its tables of sections and of segments.
void announce_module(const char* image) {
    Tracer* listening = tracer;
    if (!listening || strncmp(image, ELFMAG, SELFMAG) != 0) return;
    const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
    listening->module(image, std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                                      header.e_phoff + header.e_phnum * header.e_phentsize));
}

// As the kernel records have them. A `library_` function is a CUkernel.
uint32_t function_attribute(int* value, CUfunction_attribute attribute, CUfunction function,
                            bool is_kernel) {
    *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS           ? Work{Work::Kernel}.registers
             : attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES ? 16
                                                               : 0;
    return (function->name.rfind("library_", 0) == 0) == is_kernel ? CUDA_SUCCESS
                                                                   : CUDA_ERROR_INVALID_HANDLE;
}

CUevent_st& usable(CUevent event) {
    if (event->generation != context_generation) breach("an event of a context that was destroyed");
    return *event;
}

uint32_t query(CUevent event) {
    if (open_captures && !is_relaxed) breach("an event query, which invalidates a global capture");
    return usable(event).time_ns <= cupti_now_ns() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

uint32_t record(CUevent event, CUstream stream) {
    if (stream_of(stream).capture)
        breach("an event on a capturing stream, which changes the graph");
    usable(event).time_ns = std::max(busy_until_ns.load(), cupti_now_ns());
    return CUDA_SUCCESS;
}

uint32_t measure(float* ms, CUevent start, CUevent end) {
    if (query(start) || query(end)) return CUDA_ERROR_NOT_READY;
    *ms = (end->time_ns - start->time_ns) / 1e6;
    return setting("events-fail") ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

// Handles last for the whole process, and stay reachable for the leak checker.
template <typename Handle>
uint32_t create(Handle** result, Handle value) {
    static std::mutex mutex;
    static auto* all = new std::vector<Handle*>;
    std::lock_guard lock(mutex);
    all->push_back(*result = new Handle(value));
    return CUDA_SUCCESS;
}

}  // namespace

uint32_t traced(bool is_runtime, const char* name, const std::function<uint32_t()>& body,
                int64_t start_ns, int64_t end_ns) {
    if (is_injecting) breach("a driver call inside InitializeInjection");
    bool is_outermost = !current_correlation_id;
    if (is_outermost) current_correlation_id = ++last_correlation_id;
    if (is_runtime) current_runtime_id = current_correlation_id;
    Call call{is_runtime, name, current_correlation_id, !is_outermost};
    call.parameters = std::exchange(next_parameters, nullptr);
    call.symbol = std::exchange(next_symbol, nullptr);
    if (Tracer* listening = tracer) listening->enter(call);
    call.start_ns = start_ns ? start_ns : cupti_now_ns();
    call.result = body();
    call.end_ns = end_ns ? end_ns : cupti_now_ns();
    // A call that brought the injection about gets an exit with no entry.
    if (Tracer* listening = tracer) listening->exit(call);
    if (is_outermost) current_correlation_id = current_runtime_id = 0;
    return call.result;
}

void report(Work work) {
    work.correlation_id = current_correlation_id;
    work.runtime_correlation_id = current_runtime_id;
    if (Tracer* listening = tracer) listening->work(work);
}

}  // namespace simulated

using namespace simulated;

// A tracer that comes late has no records enabled yet, so it only takes note of what exists.
SIMULATED_EXPORT void simulatedAttach(Tracer* listening) {
    if (has_started) {
        for (uint32_t number = 0; number < setting("devices", 1); ++number)
            listening->device(number, setting("first-uuid", 1) + number);
        listening->driver_ready();
        if (has_context) listening->context();
    }
    tracer = listening;
}

uint32_t simulatedRuntimeCall(const char* name, uint32_t (*body)(void*), void* data) {
    return traced(true, name, [&] { return body(data); });
}

void simulatedAwaitDisable() {
    while (!tracer.load()->saw_disable()) usleep(1000);
}

void simulatedTouch(uint64_t address, size_t bytes, bool is_gpu) {
    report_unified(is_gpu ? kGpuFault : kCpuFault, address, is_gpu ? 3 : 0x401000, kWrite);
    report_unified(is_gpu ? kToDevice : kToHost, address, bytes, kByFault);
}

// The header's macros give each function its versioned name, and __func__ follows them.
#define TRACED(...)                                                          \
    return static_cast<CUresult>(traced(false, __func__, [&]() -> uint32_t { \
        __VA_ARGS__;                                                         \
        return CUDA_SUCCESS;                                                 \
    }))

#pragma GCC visibility push(default)
extern "C" {

CUresult cuInit(unsigned) { TRACED(static std::once_flag once; std::call_once(once, inject)); }
CUresult cuDriverGetVersion(int* version) { TRACED(*version = setting("driver", 13050)); }
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuProfilerStart() { TRACED(); }
CUresult cuProfilerStop() { TRACED(); }
CUresult cuDeviceGet(CUdevice* device, int number) { TRACED(*device = number); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
    TRACED(snprintf(name, size, "%s", kDeviceName));
}
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice number) {
    TRACED(memset(uuid, setting("first-uuid", 1) + number, sizeof *uuid));
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
    *context = reinterpret_cast<CUcontext>(kContextHandle);
    has_context = true;
    TRACED(if (Tracer* listening = tracer) listening->context());
}
CUresult cuDevicePrimaryCtxReset(CUdevice) {
    TRACED(if (Tracer* listening = tracer) listening->context_ending(); ++context_generation);
}
CUresult cuDeviceGetCount(int* count) {
    if (!has_started) return CUDA_ERROR_NOT_INITIALIZED;
    TRACED(*count = setting("devices", 1));
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    int capability = setting("capability", 80);
    TRACED(*value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? capability / 10
                                                                              : capability % 10);
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    TRACED(return function_attribute(value, attribute, function, false));
}
CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice) {
    TRACED(return function_attribute(value, attribute, reinterpret_cast<CUfunction>(kernel), true));
}
CUresult cuEventDestroy(CUevent) { TRACED(); }
CUresult cuCtxGetDevice(CUdevice* device) { TRACED(*device = 0); }
CUresult cuCtxPushCurrent(CUcontext) { TRACED(); }
CUresult cuCtxPopCurrent(CUcontext*) { TRACED(); }
CUresult cuCtxSetCurrent(CUcontext) { TRACED(); }
CUresult cuCtxSynchronize() { TRACED(return synchronize(kContextSync, UINT32_MAX, busy_until_ns)); }
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    announce_module(static_cast<const char*>(image));
    *module = reinterpret_cast<CUmodule>(&context_handle);
    TRACED(report({Work::Overhead, cupti_now_ns(), cupti_now_ns()}));
}
CUresult cuLibraryLoadData(CUlibrary*, const void*, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
    TRACED(usleep(setting("library-load-ms") * 1000));
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
    TRACED(return create(function, {name}));
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    TRACED(return allocate(address, bytes, kDevice));
}
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned) {
    TRACED(return allocate(address, bytes, kManaged));
}
CUresult cuMemFree(CUdeviceptr address) { TRACED(return release(address)); }
#undef cuMemPrefetchAsync
CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUdevice, CUstream) {
    TRACED(report_unified(kToDevice, address, bytes, kByUser));
}
CUresult cuMemcpyHtoD(CUdeviceptr, const void*, size_t bytes) {
    TRACED(return transfer(Work::Copy, 1, kPageable, kDevice, bytes));
}
// Its source is taken to be pinned.
CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t bytes, CUstream) {
    TRACED(return transfer(Work::Copy, 1, kPinned, kDevice, bytes));
}
CUresult cuMemcpyDtoH(void*, CUdeviceptr, size_t bytes) {
    TRACED(return transfer(Work::Copy, 2, kDevice, kPageable, bytes));
}
CUresult cuMemcpyPeer(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t bytes) {
    TRACED(return transfer(Work::PeerCopy, 10, kDevice, kDevice, bytes));
}
CUresult cuMemsetD8(CUdeviceptr, unsigned char, size_t bytes) {
    TRACED(return transfer(Work::Memset, 0, 0, kDevice, bytes));
}
CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    create(stream, {++last_stream_id});
    TRACED(if (Tracer* listening = tracer) listening->stream((*stream)->id, flags, kContextId));
}
CUresult cuGreenCtxCreate(CUgreenCtx*, CUdevResourceDesc, CUdevice, unsigned) {
    TRACED(if (Tracer* listening = tracer) listening->green_context());
}
CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx, unsigned flags, int) {
    create(stream, {++last_stream_id, nullptr, kGreenContextId});
    TRACED(if (Tracer* listening = tracer)
               listening->stream((*stream)->id, flags, kGreenContextId));
}
CUresult cuStreamSynchronize(CUstream stream) {
    TRACED(return synchronize(kStreamSync, stream_of(stream).id, busy_until_ns));
}
CUresult cuEventCreate(CUevent* event, unsigned) {
    TRACED(return create(event, {context_generation}));
}
CUresult cuEventRecord(CUevent event, CUstream stream) { TRACED(return record(event, stream)); }
CUresult cuEventQuery(CUevent event) { TRACED(return query(event)); }
CUresult cuEventSynchronize(CUevent event) {
    TRACED(return synchronize(kEventSync, UINT32_MAX, event->time_ns));
}
CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
    TRACED(return measure(ms, start, end));
}
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
    TRACED(return measure(ms, start, end));
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    TRACED(*status = static_cast<CUstreamCaptureStatus>(stream_of(stream).capture != nullptr));
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    TRACED(is_relaxed = *mode == CU_STREAM_CAPTURE_MODE_RELAXED);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* shape, CUfunction function, void** parameters,
                          void**) {
    cuLaunchKernelEx_params shown{shape, function, parameters, nullptr};
    next_parameters = &shown, next_symbol = function ? function->name.c_str() : nullptr;
    TRACED(return launch(function, *shape, parameters));
}
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void**) {
    CUlaunchConfig shape{grid_x,  grid_y,       grid_z, block_x, block_y,
                         block_z, shared_bytes, stream, nullptr, 0};
    cuLaunchKernel_params shown{function, grid_x,       grid_y, grid_z,     block_x, block_y,
                                block_z,  shared_bytes, stream, parameters, nullptr};
    next_parameters = &shown, next_symbol = function ? function->name.c_str() : nullptr;
    TRACED(return launch(function, shape, parameters));
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    ++open_captures;
    TRACED(return create(&stream->capture, {}));
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    open_captures -= stream->capture != nullptr;
    TRACED(return (*graph = std::exchange(stream->capture, nullptr)) ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_ILLEGAL_STATE);
}
// The condition's first value is taken for the number of iterations.
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle*, CUgraph graph, CUcontext,
                                        unsigned first_value, unsigned) {
    TRACED(graph->iterations = first_value);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
    cuGraphInstantiateWithFlags_params shown{executable, graph, flags};
    next_parameters = &shown;
    auto instantiate = [&] {
        create(executable, {*graph, ++last_graph_id});
        // As reported of CUPTI 13.0: a loop that was not instrumented now is recorded only once.
        Tracer* listening = tracer;
        if (!listening || !listening->traces_kernels()) (*executable)->graph.iterations = 1;
        for (Work& node : (*executable)->graph.nodes) {
            node.graph_id = (*executable)->id;
            node.graph_node_id = new_graph_node(node.graph_node_id);
        }
    };
    TRACED(instantiate());
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    cuGraphLaunch_params shown{executable, stream};
    next_parameters = &shown;
    TRACED(run_graph(*executable, stream));
}

// Each function exists here in its newest version only.
CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(self, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(self, name);
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

}  // extern "C"
#pragma GCC visibility pop
