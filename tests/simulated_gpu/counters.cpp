// The double's profiler session and its host API. Scheduling goes to a real CUPTI, so names and
// passes are real. The values are made up: the length of the metric's name, but for those that
// follow from the launch.
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>
#include <cupti_version.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "counter_session.h"

namespace simulated {
namespace {

int counters_file = -1;
bool has_had_session;
std::atomic<bool> has_traced_kernels;
pid_t enabling_pid;
CUevent context_witness;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// The real library uses RTLD_DEEPBIND, which sanitizers refuse. Here everything takes two passes.
void pretend(CUpti_Profiler_Host_Initialize_Params* start) {
    start->pHostObject = reinterpret_cast<CUpti_Profiler_Host_Object*>(&passes);
}
void pretend(CUpti_Profiler_Host_GetConfigImageSize_Params* query) { query->configImageSize = 8; }
void pretend(CUpti_Profiler_Host_GetNumOfPasses_Params* query) { query->numOfPasses = 2; }
void pretend(void*) {}

template <typename Parameters>
CUptiResult real(const char*, Parameters* parameters) {
    pretend(parameters);
    return CUPTI_SUCCESS;
}
#else
template <typename Parameters>
CUptiResult real(const char* name, Parameters* parameters) {
    static void* library = dlopen(SIMULATED_CATALOGUE, RTLD_NOW | RTLD_LOCAL);
    if (!library) breach(dlerror());
    return reinterpret_cast<CUptiResult (*)(Parameters*)>(dlsym(library, name))(parameters);
}
#endif

[[gnu::destructor]] void require_idle_at_exit() {
    require(enabling_pid != getpid() || is_idle(), "an exit with counters still enabled");
}

double value_of(const char* metric, const Image& image) {
    if (!strcmp(metric, "gpu__time_duration.sum")) return image.duration_ns;
    if (!strcmp(metric, "sm__ctas_launched.sum")) return image.blocks;
    if (!strcmp(metric, "smsp__threads_launched.sum"))
        return image.blocks * (setting("miscount") ? 1 : image.threads_per_block);
    return strlen(metric);
}

}  // namespace

// The driver aborts on a query of an event whose context has been destroyed.
void require_same_context() { of_driver<decltype(cuEventQuery)>("cuEventQuery")(context_witness); }

// The GPU has one set of counters, whatever the number of processes.
CUptiResult take_counters(std::atomic<Stage>& stage, const char* fault_name, size_t device) {
    require(is_initialized, "counters enabled before cuptiProfilerInitialize");
    require(is_idle(), "two kinds of profiling at once");
    if (CUptiResult error = fault(fault_name)) return error;
    if (CUptiResult error = fault("second-session-error"); error && has_had_session) return error;
    if (has_traced_kernels && setting("counters-crash-after-tracing")) raise(SIGKILL);
    while (has_traced_kernels && setting("counters-hang-after-tracing")) sleep(1);
    if (has_ended_sampling && setting("cupti-version", CUPTI_API_VERSION) >= 130200)
        return CUPTI_ERROR_INVALID_OPERATION;
    char path[512];
    snprintf(path, sizeof path, "%s/simulated-counters-%zu", getenv("HOME"), device);
    counters_file = open(path, O_CREAT | O_RDONLY | O_CLOEXEC, 0600);
    require(flock(counters_file, LOCK_EX | LOCK_NB) == 0, "two processes on one GPU's counters");
    stage = Stage::Enabled;
    has_had_session = true;
    enabling_pid = getpid();
    if (&stage != &periodic)
        of_driver<decltype(cuEventCreate)>("cuEventCreate")(&context_witness, 0);
    return CUPTI_SUCCESS;
}

CUptiResult release_counters(std::atomic<Stage>& stage) {
    step(stage, {Stage::Enabled, Stage::Configured, Stage::Stopped, Stage::Decoded}, Stage::Off,
         "Disable without Enable, or without Stop");
    close(counters_file);
    return CUPTI_SUCCESS;
}

size_t passes_of(const uint8_t* config, size_t size) {
    CUpti_Profiler_Host_GetNumOfPasses_Params query = {
        CUpti_Profiler_Host_GetNumOfPasses_Params_STRUCT_SIZE, nullptr, size,
        const_cast<uint8_t*>(config), 0};
    require(!real("cuptiProfilerHostGetNumOfPasses", &query), "a damaged config image");
    return query.numOfPasses;
}

void count_work(const Work& work, bool are_kernels_traced) {
    bool is_counting = ranges == Stage::Started;
    if (work.type == Work::Kernel && are_kernels_traced) has_traced_kernels = true;
    require_live_sample_buffer();
    if (work.type > Work::Memset || (!is_counting && places != Stage::Started)) return;
    require(work.type == Work::Kernel && !work.graph_id, "a copy or a graph during a measurement");
    require(!are_kernels_traced, "kernel records during a measurement");
    // Alone, a kernel waits for its peers for ever.
    while (strcasestr(work.name, "nccl") || strstr(work.name, "waits_for_peer")) sleep(1);
    usleep(setting("replay-ms") * 1000);
    if (has_traced_kernels && setting("no-counts-after-tracing")) return;
    is_counting ? count_kernel(work) : sample_kernel(work);
}

}  // namespace simulated

using namespace simulated;

#pragma GCC visibility push(default)
extern "C" {

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params* parameters) {
    checked(parameters);
    CUptiResult error = fault("profiler-error");
    if (setting("incompatible-version") == CUPTI_API_VERSION) error = CUPTI_ERROR_NOT_INITIALIZED;
    has_failed_to_initialize = error;
    is_initialized = !error;
    return error;
}

CUptiResult cuptiProfilerDeInitialize(CUpti_Profiler_DeInitialize_Params* parameters) {
    checked(parameters);
    require(is_initialized && is_idle(), "the profiler ended before its start, or in a session");
    is_initialized = has_had_session = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerDeviceSupported(CUpti_Profiler_DeviceSupported_Params* parameters) {
    auto& support = checked(parameters);
    support.architecture = support.sli = support.vGpu = support.confidentialCompute = support.cmp =
        CUPTI_PROFILER_CONFIGURATION_SUPPORTED;
    support.isSupported = support.wsl = setting("wsl-disabled")
                                            ? CUPTI_PROFILER_CONFIGURATION_DISABLED
                                            : CUPTI_PROFILER_CONFIGURATION_SUPPORTED;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params* parameters) {
    require(is_initialized, "a chip's name asked before cuptiProfilerInitialize");
    int64_t capability = setting("capability", 80);
    checked(parameters).pChipName = capability == 70   ? "GV100"
                                    : capability == 86 ? "GA104"
                                    : capability == 90 ? "GH100"
                                                       : "GA100";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerGetCounterAvailability(
    CUpti_Profiler_GetCounterAvailability_Params* query) {
    return describe_availability(checked(query));
}

CUptiResult cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params* parameters) {
    CUpti_Profiler_Host_Initialize_Params request = {};
    memcpy(&request, &checked(parameters), parameters->structSize);
    require(request.pCounterAvailabilityImage && *request.pCounterAvailabilityImage == kAvailable,
            "no availability image, which new chips need");
    request.pCounterAvailabilityImage = nullptr;
    CUptiResult result = real(__func__, &request);
    parameters->pHostObject = request.pHostObject;
    return result;
}

CUptiResult cuptiProfilerHostConfigAddMetrics(
    CUpti_Profiler_Host_ConfigAddMetrics_Params* request) {
    // As on a MIG instance. The real library refuses, since that spoils its host object.
    for (size_t i = 0; setting("no-dram-counters") && i < request->numMetrics; ++i) {
        if (!strstr(request->ppMetricNames[i], "dram_")) continue;
        auto spoilt = *request;
        const char* unknown = "no__such_metric.sum";
        spoilt.ppMetricNames = &unknown, spoilt.numMetrics = 1;
        return real(__func__, &spoilt);
    }
    return real(__func__, &checked(request));
}

#define FORWARD(name)                                                                      \
    CUptiResult cuptiProfilerHost##name(CUpti_Profiler_Host_##name##_Params* parameters) { \
        return real(__func__, &checked(parameters));                                       \
    }
FORWARD(Deinitialize)
FORWARD(GetConfigImageSize)
FORWARD(GetConfigImage)
FORWARD(GetNumOfPasses)

CUptiResult cuptiProfilerHostEvaluateToGpuValues(
    CUpti_Profiler_Host_EvaluateToGpuValues_Params* parameters) {
    auto& request = checked(parameters);
    const Image& image = image_at(request.pCounterDataImage, request.counterDataImageSize);
    require(request.rangeIndex < image.ranges, "a range that the image does not have");
    require(periodic != Stage::Off || image.passes_done == passes, "values before the last pass");
    for (size_t i = 0; i < request.numMetrics; ++i) {
        if (setting("no-l2-values") && strstr(request.ppMetricNames[i], "lts__"))
            return CUPTI_ERROR_UNKNOWN;
        bool is_outlier = image.has_first_sample && !request.rangeIndex;
        request.pMetricValues[i] = is_outlier ? 1e6 : value_of(request.ppMetricNames[i], image);
    }
    return CUPTI_SUCCESS;
}

}  // extern "C"
#pragma GCC visibility pop
