// The double's PC sampling.
#include <cupti_pcsampling.h>

#include <iterator>

#include "counter_session.h"

namespace simulated {
namespace {

constexpr const char* kReasons[] = {"smsp__pcsamp_sample_count",
                                    "smsp__pcsamp_warps_issue_stalled_long_scoreboard",
                                    "smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued",
                                    "smsp__pcsamp_warps_issue_stalled_selected"};
constexpr uint32_t kFirstReasonIndex = 10;
constexpr size_t kSampledPlaces = 6, kPlacesPerRead = 4;

CUpti_PCSamplingData* configured_samples;
size_t places_left;
char sampled_name[256];
uint64_t last_crc;
int64_t sampling_stopped_ns;
uint32_t period_exponent;
std::atomic<bool> is_still_writing_samples;

template <typename Parameters>
void check_sampling(const Parameters* parameters) {
    require(parameters->size >= offsetof(Parameters, ctx) + sizeof(void*) && !parameters->pPriv,
            "sampling parameters with a wrong size");
    require(reinterpret_cast<uintptr_t>(parameters->ctx) == kContextHandle, "an unknown context");
}

// The instruction at 16 n has n + 1 samples waiting for memory, and one that issued.
void deliver_places(CUpti_PCSamplingData& data, size_t most) {
    require(data.size == sizeof data, "a sample buffer with a wrong size");
    data.totalNumPcs = std::min({places_left, most, data.collectNumPcs});
    for (size_t i = 0; i < data.totalNumPcs; ++i) {
        CUpti_PCSamplingPCData& place = data.pPcData[i];
        uint32_t index = --places_left;
        place.cubinCrc = last_crc;
        place.pcOffset = 16 * index;
        place.functionName = sampled_name;
        place.stallReasonCount = 4;
        const uint32_t counts[] = {index + 2, index + 1, index, 1};
        for (uint32_t j = 0; j < 4; ++j) place.stallReason[j] = {kFirstReasonIndex + j, counts[j]};
    }
    data.remainingNumPcs = places_left;
}

}  // namespace

void sample_kernel(const Work& work) {
    snprintf(sampled_name, sizeof sampled_name, "%s", work.name);
    places_left = kSampledPlaces;
}

void require_live_sample_buffer() {
    if (is_still_writing_samples)
        require(configured_samples->pPcData->size == sizeof(CUpti_PCSamplingPCData),
                "a sample buffer was freed while sampling was enabled");
}

}  // namespace simulated

using namespace simulated;

#pragma GCC visibility push(default)
extern "C" {

CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams* request) {
    // With the top bit set, to catch a signed reading.
    request->cubinCrc = last_crc = request->cubinSize | uint64_t{1} << 63;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams* parameters) {
    check_sampling(parameters);
    configured_samples = nullptr;
    is_still_writing_samples = false;
    return take_counters(places, "pc-sampling-error");
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams* query) {
    check_sampling(query);
    *query->numStallReasons = std::size(kReasons);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* query) {
    check_sampling(query);
    for (size_t i = 0; i < query->numStallReasons; ++i) {
        query->stallReasonIndex[i] = kFirstReasonIndex + i;
        strncpy(query->stallReasons[i], kReasons[i], CUPTI_STALL_REASON_STRING_SIZE);
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(
    CUpti_PCSamplingConfigurationInfoParams* request) {
    check_sampling(request);
    bool can_start = false;
    for (size_t i = 0; i < request->numAttributes; ++i) {
        const auto& [type, status, data] = request->pPCSamplingConfigurationInfo[i];
        uint32_t period = data.samplingPeriodData.samplingPeriod;
        if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD) {
            require(period >= 5 && period <= 31, "a sampling period out of range");
            period_exponent = period;
        }
        if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL)
            can_start = data.enableStartStopControlData.enableStartStopControl;
        if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER)
            configured_samples =
                static_cast<CUpti_PCSamplingData*>(data.samplingDataBufferData.samplingDataBuffer);
    }
    step(places, {Stage::Enabled},
         can_start && configured_samples ? Stage::Configured : Stage::Enabled,
         "PC sampling configured before Enable");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStart(CUpti_PCSamplingStartParams* parameters) {
    check_sampling(parameters);
    step(places, {Stage::Configured, Stage::Stopped}, Stage::Started,
         "sampling started with no buffer or control");
    require_same_context();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStop(CUpti_PCSamplingStopParams* parameters) {
    check_sampling(parameters);
    step(places, {Stage::Started}, Stage::Stopped, "sampling stopped without Start");
    sampling_stopped_ns = cupti_now_ns();
    return CUPTI_SUCCESS;
}

// The last place is decoded late.
CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* parameters) {
    check_sampling(parameters);
    require(places == Stage::Stopped, "samples read before Stop");
    auto& data = *static_cast<CUpti_PCSamplingData*>(parameters->pcSamplingData);
    require(&data != configured_samples,
            "samples read into the configured buffer, which empties it");
    if (period_exponent < setting("pc-overflow-below-exponent")) {
        places_left = 0;
        return CUPTI_ERROR_OUT_OF_MEMORY;
    }
    size_t held_back = places_left && cupti_now_ns() < sampling_stopped_ns + 50'000'000;
    deliver_places(data, std::min(kPlacesPerRead, places_left - held_back));
    data.remainingNumPcs -= held_back;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams* parameters) {
    check_sampling(parameters);
    if (configured_samples) deliver_places(*configured_samples, places_left);
    has_ended_sampling = true;
    release_counters(places);
    is_still_writing_samples = configured_samples && fault("pc-disable-error");
    return fault("pc-disable-error");
}

}  // extern "C"
#pragma GCC visibility pop
