// The double's range profiler.
#include <cupti_range_profiler.h>

#include "counter_session.h"

namespace simulated {
namespace {

CUpti_RangeProfiler_SetConfig_Params settings;
Image seen;
bool has_bad_metric, is_bad_kernel;

}  // namespace

void count_kernel(const Work& work) {
    is_bad_kernel = strstr(work.name, "unsupported");
    ++seen.ranges;
    seen.duration_ns = work.end_ns - work.start_ns;
    seen.blocks = work.grid[0] * work.grid[1] * work.grid[2];
    seen.threads_per_block = work.block[0] * work.block[1] * work.block[2];
}

}  // namespace simulated

using namespace simulated;

#pragma GCC visibility push(default)
extern "C" {

CUptiResult cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params* parameters) {
    require(reinterpret_cast<uintptr_t>(checked(parameters).ctx) == kContextHandle, "no context");
    parameters->pRangeProfilerObject = reinterpret_cast<CUpti_RangeProfiler_Object*>(&ranges);
    return take_counters(ranges, "counters-error");
}

CUptiResult cuptiRangeProfilerGetCounterDataSize(
    CUpti_RangeProfiler_GetCounterDataSize_Params* parameters) {
    auto& request = checked(parameters);
    require(ranges != Stage::Off && request.maxNumRangeTreeNodes >= request.maxNumOfRanges,
            "a data size asked before Enable, or with too few nodes");
    has_bad_metric = std::any_of(request.pMetricNames, request.pMetricNames + request.numMetrics,
                                 [](const char* name) { return strstr(name, "hit_rate"); });
    require(request.numMetrics > 1, "a timestamp with no counter, which breaks CUPTI 13.2");
    request.counterDataSize = sizeof(Image);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerCounterDataImageInitialize(
    CUpti_RangeProfiler_CounterDataImage_Initialize_Params* parameters) {
    require(ranges != Stage::Off, "an image initialised before Enable");
    return blank_image(checked(parameters));
}

CUptiResult cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params* parameters) {
    step(ranges, {Stage::Enabled}, Stage::Configured, "SetConfig out of order");
    memcpy(&settings, &checked(parameters), parameters->structSize);
    const Image& image = image_at(settings.pCounterDataImage, settings.counterDataImageSize);
    require(settings.range == CUPTI_AutoRange && settings.numNestingLevels == 1 &&
                settings.minNestingLevel == 1 && settings.targetNestingLevel == 1,
            "automatic ranges have one level");
    require(settings.passIndex == image.passes_done || setting("endless-passes"),
            "a pass without the data of those before");
    passes = passes_of(settings.pConfig, settings.configSize);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params* parameters) {
    checked(parameters);
    seen = {};
    step(ranges, {Stage::Configured, Stage::Decoded}, Stage::Started, "Start out of order");
    require(settings.replayMode != CUPTI_KernelReplay ||
                !image_at(settings.pCounterDataImage, settings.counterDataImageSize).ranges,
            "a start with the last launch still in the image");
    require_same_context();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params* parameters) {
    step(ranges, {Stage::Started}, Stage::Stopped, "Stop without Start");
    bool replays_kernel = settings.replayMode == CUPTI_KernelReplay;
    seen.passes_done = replays_kernel ? passes : settings.passIndex + 1;
    checked(parameters).isAllPassSubmitted =
        seen.passes_done == passes && !setting("endless-passes");
    parameters->passIndex = seen.passes_done % passes;
    parameters->targetNestingLevel = 1;
    if (replays_kernel && passes > 1 && setting("replay-needs-memory"))
        return CUPTI_ERROR_OUT_OF_MEMORY;
    if (is_bad_kernel) return CUPTI_ERROR_NOT_SUPPORTED;
    return has_bad_metric ? fault("hit-rates-fail") : CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerDecodeData(CUpti_RangeProfiler_DecodeData_Params* parameters) {
    step(ranges, {Stage::Stopped}, Stage::Decoded, "DecodeData before Stop");
    seen.magic = kMagic;
    image_at(settings.pCounterDataImage, settings.counterDataImageSize) = seen;
    checked(parameters).numOfRangeDropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerGetCounterDataInfo(
    CUpti_RangeProfiler_GetCounterDataInfo_Params* parameters) {
    auto& query = checked(parameters);
    query.numTotalRanges = image_at(query.pCounterDataImage, query.counterDataImageSize).ranges;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerDisable(CUpti_RangeProfiler_Disable_Params* parameters) {
    checked(parameters);
    return release_counters(ranges);
}

}  // extern "C"
#pragma GCC visibility pop
