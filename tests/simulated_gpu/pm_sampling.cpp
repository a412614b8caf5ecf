// The double's PM sampling.
#include <cupti_pmsampling.h>
#include <cupti_version.h>
#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "counter_session.h"

namespace simulated {
namespace {

int64_t interval_ns, sampled_until_ns;
bool has_context, is_first_sample_due;

// Hears of contexts in the PM sampler, where nothing else listens to the driver.
struct ContextWatch final : Tracer {
    ContextWatch() {
        if (setting("pm-needs-context") && !getenv("CUDA_INJECTION64_PATH"))
            of_driver<void(Tracer*)>("simulatedAttach")(this);
    }
    void context() override { has_context = true; }
    void enter(const Call&) override {}
    void exit(const Call&) override {}
    void work(const Work&) override {}
    void device(uint32_t, uint8_t) override {}
    void driver_ready() override {}
    void context_ending() override {}
    void graph_node(uint64_t, uint64_t) override {}
    void module(const char*, size_t) override {}
    void stream(uint32_t, bool, uint32_t) override {}
    void green_context() override {}
    bool traces_kernels() override { return false; }
    bool saw_disable() override { return false; }
} context_watch;

// True for the first process that asks.
bool is_first_to(const char* deed) {
    char path[512];
    snprintf(path, sizeof path, "%s/simulated-%s", getenv("HOME"), deed);
    return close(open(path, O_CREAT | O_EXCL | O_CLOEXEC, 0600)) == 0;
}

}  // namespace
}  // namespace simulated

using namespace simulated;

#pragma GCC visibility push(default)
extern "C" {

CUptiResult cuptiPmSamplingGetCounterAvailability(
    CUpti_PmSampling_GetCounterAvailability_Params* query) {
    return describe_availability(checked(query));
}

CUptiResult cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params* parameters) {
    checked(parameters).pPmSamplingObject = reinterpret_cast<CUpti_PmSampling_Object*>(&periodic);
    if (setting("pm-needs-context") && !has_context) return CUPTI_ERROR_INVALID_CONTEXT;
    if (setting("pm-hangs")) {
        // Whoever has set an alarm need not wait for it so long.
        if (alarm(0)) alarm(1);
        for (;;) sleep(1);
    }
    return take_counters(periodic, "counters-error", parameters->deviceIndex);
}

CUptiResult cuptiPmSamplingSetConfig(CUpti_PmSampling_SetConfig_Params* parameters) {
    auto& request = checked(parameters);
    if (setting("cupti-version", CUPTI_API_VERSION) < 26 &&
        request.structSize > offsetof(CUpti_PmSampling_SetConfig_Params, hwBufferAppendMode))
        return CUPTI_ERROR_INVALID_PARAMETER;
    step(periodic, {Stage::Enabled}, Stage::Configured, "PM sampling configured out of order");
    require(passes_of(request.pConfig, request.configSize) == 1, "PM sampling in several passes");
    require(setting("capability", 80) > 80 ||
                request.triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL,
            "a time interval on a GPU that only counts clocks");
    interval_ns = request.samplingInterval;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params* query) {
    require(periodic != Stage::Off, "a data size asked before Enable");
    checked(query).counterDataSize = sizeof(Image);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingCounterDataImageInitialize(
    CUpti_PmSampling_CounterDataImage_Initialize_Params* parameters) {
    return blank_image(checked(parameters));
}

CUptiResult cuptiPmSamplingStart(CUpti_PmSampling_Start_Params* parameters) {
    checked(parameters);
    step(periodic, {Stage::Configured, Stage::Stopped}, Stage::Started, "PM Start out of order");
    sampled_until_ns = cupti_now_ns();
    is_first_sample_due = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStop(CUpti_PmSampling_Stop_Params* parameters) {
    checked(parameters);
    step(periodic, {Stage::Started}, Stage::Stopped, "PM Stop without Start");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params* parameters) {
    auto& request = checked(parameters);
    Image& image = image_at(request.pCounterDataImage, request.counterDataImageSize);
    require(periodic >= Stage::Started && !image.ranges, "decoding early, or into a used image");
    if (setting("pm-overflow") && !is_first_sample_due && is_first_to("overflow"))
        return CUPTI_ERROR_OUT_OF_MEMORY;
    image.start_ns = sampled_until_ns + setting("pm-clock-shift-ns");
    image.ranges = (cupti_now_ns() - sampled_until_ns) / interval_ns;
    if (setting("no-pm-samples")) image.ranges = 0;
    sampled_until_ns += image.ranges * interval_ns;
    image.has_first_sample = image.ranges && std::exchange(is_first_sample_due, false);
    request.decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataInfo(CUpti_PmSampling_GetCounterDataInfo_Params* query) {
    checked(query).numCompletedSamples =
        image_at(query->pCounterDataImage, query->counterDataImageSize).ranges;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingCounterDataGetSampleInfo(
    CUpti_PmSampling_CounterData_GetSampleInfo_Params* parameters) {
    auto& query = checked(parameters);
    query.startTimestamp = image_at(query.pCounterDataImage, query.counterDataImageSize).start_ns +
                           query.sampleIndex * interval_ns;
    query.endTimestamp = query.startTimestamp + interval_ns;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params* parameters) {
    checked(parameters);
    return release_counters(periodic);
}

}  // extern "C"
#pragma GCC visibility pop
