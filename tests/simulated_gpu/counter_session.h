// What the doubles of the range profiler, PC sampling and PM sampling share. Each of them aborts on
// calls out of order.
#pragma once

#include <cupti_result.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "counters.h"

namespace simulated {

enum class Stage { Off, Enabled, Configured, Started, Stopped, Decoded };

struct Image {
    uint64_t magic, ranges, passes_done, blocks, threads_per_block;
    int64_t start_ns, duration_ns;
    bool has_first_sample;
};
constexpr uint64_t kMagic = 0x1ce1ce1ce;
constexpr uint8_t kAvailable = 0xa7;

inline std::atomic<Stage> ranges{Stage::Off}, places{Stage::Off}, periodic{Stage::Off};
inline std::atomic<bool> is_initialized, has_failed_to_initialize;
inline bool has_ended_sampling;
// How many passes the range profiler's configuration takes.
inline size_t passes;

CUptiResult take_counters(std::atomic<Stage>& stage, const char* fault_name, size_t device = 0);
CUptiResult release_counters(std::atomic<Stage>& stage);
void require_same_context();
size_t passes_of(const uint8_t* config, size_t size);
void count_kernel(const Work& work);
void sample_kernel(const Work& work);
void require_live_sample_buffer();

inline CUptiResult fault(const char* name) { return static_cast<CUptiResult>(setting(name)); }

inline void require(bool holds, const char* breach_if_not) {
    if (!holds) breach(breach_if_not);
}

template <typename Parameters>
Parameters& checked(Parameters* parameters) {
    require(parameters->structSize > offsetof(Parameters, pPriv) && !parameters->pPriv &&
                parameters->structSize <= sizeof *parameters,
            "parameters with a wrong size, or with pPriv set");
    require(!has_failed_to_initialize, "a call after the profiler failed to start");
    return *parameters;
}

inline void step(std::atomic<Stage>& stage, std::initializer_list<Stage> from, Stage to,
                 const char* call) {
    require(std::count(from.begin(), from.end(), stage.exchange(to)), call);
}

inline bool is_idle() {
    return ranges == Stage::Off && places == Stage::Off && periodic == Stage::Off;
}

template <typename Function>
Function* of_driver(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

template <typename Parameters>
CUptiResult describe_availability(Parameters& query) {
    require(is_initialized && is_idle(), "availability asked before the start, or in a session");
    if (query.pCounterAvailabilityImage) {
        require(query.counterAvailabilityImageSize == 8, "an availability image of a wrong size");
        memset(query.pCounterAvailabilityImage, kAvailable, 8);
    }
    query.counterAvailabilityImageSize = 8;
    return CUPTI_SUCCESS;
}

inline Image& image_at(const uint8_t* bytes, size_t size) {
    auto* image = reinterpret_cast<Image*>(const_cast<uint8_t*>(bytes));
    require(size == sizeof(Image) && image->magic == kMagic, "an image that was not initialised");
    return *image;
}

template <typename Parameters>
CUptiResult blank_image(Parameters& request) {
    require(request.counterDataSize == sizeof(Image), "a data image of a wrong size");
    Image blank = {};
    blank.magic = kMagic;
    memcpy(request.pCounterData, &blank, sizeof blank);
    return CUPTI_SUCCESS;
}

}  // namespace simulated
