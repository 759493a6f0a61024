// The stand-in's NVML. A GPU's handle is its bus number, and a MIG instance's is the negative of that.

#include "settings.hpp"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>

namespace standin::nvml {

struct Event {
    long device;
    unsigned long long type;
    unsigned long long xid;
};

namespace {

enum Status : int {
    ok = 0,
    unsupported = 3,
    absent = 6,
    insufficient_size = 7,
    driver_not_loaded = 9,
    timeout = 10,
    gpu_is_lost = 15,
};

bool has(const char* fault, long device) {
    return has_fault(fault, static_cast<int>(device) - 1);
}

/// False the first time that a process asks, which is before the run.
bool has_arisen(const char* fault, long device) {
    static std::map<std::pair<std::string, long>, int> asked;
    return has(fault, device) && ++asked[{fault, device}] > 1;
}

template <typename T, typename Value>
Status answer(T* target, Value value) {
    *target = static_cast<T>(value);
    return ok;
}

/// For what a GeForce card lacks.
template <typename T, typename Value>
Status answer_unless_bare(long device, T* target, Value value) {
    return has("bare-nvml", device) ? unsupported : answer(target, value);
}

std::deque<Event> events;

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): NVML's names
extern "C" {

int nvmlInit_v2() {
    if (has_fault("dead-nvml", 0)) {
        pause();
    }
    return has_fault("no-nvml", 0) ? driver_not_loaded : ok;
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
    return std::snprintf(text, size, "0.0-stand-in") < static_cast<int>(size) ? ok : insufficient_size;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
    return answer(count, gpu_count());
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* device) {
    return answer(device, index + 1);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, long* device) {
    *device = std::strtol(std::strchr(address, ':') + 1, nullptr, 16);
    return *device >= 1 && *device <= gpu_count() ? ok : absent;
}

int nvmlDeviceGetPciInfo_v3(long device, char* info) {
    constexpr int address_offset = 36;
    (void)std::snprintf(info + address_offset, 32, "00000000:%02lX:00.0", device);
    return ok;
}

/// Only its first byte tells.
int nvmlDeviceGetUUID(long device, char* text, unsigned size) {
    (void)std::snprintf(text, size, "%s-%lx-stand-in", device < 0 ? "MIG" : "GPU",
                        first_uuid_byte + std::labs(device) - 1);
    return ok;
}

int nvmlDeviceGetComputeRunningProcesses(long device, unsigned* count, void* /*processes*/) {
    *count = has("in-use", device) ? 1 : 0;
    return *count == 0 ? ok : insufficient_size;
}

int nvmlDeviceGetMigMode(long device, unsigned* current, unsigned* /*pending*/) {
    return answer_unless_bare(device, current, has("mig", device) || has("mig-empty", device));
}

int nvmlDeviceGetMaxMigDeviceCount(long /*device*/, unsigned* count) {
    return answer(count, 7);
}

int nvmlDeviceGetMigDeviceHandleByIndex(long device, unsigned index, long* instance) {
    return has("mig", device) && index == 2 ? answer(instance, -device) : absent;
}

int nvmlDeviceGetTotalEccErrors(long device, int is_uncorrected, int /*since*/, unsigned long long* count) {
    return answer_unless_bare(device, count, has_arisen(is_uncorrected != 0 ? "ecc-error" : "ecc-corrected", device));
}

int nvmlDeviceGetRemappedRows(long device, unsigned* corrected, unsigned* /*uncorrected*/, unsigned* pending,
                              unsigned* failed) {
    answer(corrected, 2);
    answer(pending, has("remap-pending", device));
    return answer_unless_bare(device, failed, has("remap-failed", device));
}

int nvmlDeviceGetPcieReplayCounter(long device, unsigned* count) {
    return answer_unless_bare(device, count, has_arisen("replays", device) ? 900 : 100);
}

int nvmlDeviceGetTemperature(long device, int /*sensor*/, unsigned* degrees) {
    if (has("hung-nvml", device)) {
        pause();
    }
    return has_arisen("lost", device) ? gpu_is_lost : answer(degrees, has("hot", device) ? 92 : 40);
}

int nvmlDeviceGetTemperatureThreshold(long /*device*/, int /*which*/, unsigned* degrees) {
    return answer(degrees, 90);
}

int nvmlDeviceGetPowerUsage(long /*device*/, unsigned* milliwatts) {
    return answer(milliwatts, 60'000);
}

int nvmlDeviceGetEnforcedPowerLimit(long /*device*/, unsigned* milliwatts) {
    return answer(milliwatts, 75'000);
}

int nvmlDeviceGetClockInfo(long /*device*/, int /*which*/, unsigned* megahertz) {
    return answer(megahertz, 1000);
}

/// By its older name. The power cap always holds, as on any card under load.
int nvmlDeviceGetCurrentClocksThrottleReasons(long device, unsigned long long* bits) {
    return answer(bits, 0x4U | (has("thermal", device) ? 0x20U : 0U) | (has("power-brake", device) ? 0x88U : 0U));
}

int nvmlDeviceGetCurrPcieLinkGeneration(long /*device*/, unsigned* generation) {
    return answer(generation, 3);
}

int nvmlDeviceGetMaxPcieLinkGeneration(long /*device*/, unsigned* generation) {
    return answer(generation, 3);
}

int nvmlDeviceGetCurrPcieLinkWidth(long device, unsigned* lanes) {
    return answer(lanes, has("half-link", device) ? 8 : 16);
}

int nvmlDeviceGetMaxPcieLinkWidth(long /*device*/, unsigned* lanes) {
    return answer(lanes, 16);
}

int nvmlDeviceGetP2PStatus(long device, long peer, int /*which*/, int* status) {
    constexpr int not_supported = 5;
    return answer(status, has("nvlink", device) && has("nvlink", peer) ? 0 : not_supported);
}

int nvmlEventSetCreate(std::deque<Event>** set) {
    return answer(set, &events);
}

int nvmlDeviceRegisterEvents(long device, unsigned long long types, std::deque<Event>* set) {
    for (const auto& [fault, xid] : {std::pair("xid", 119U), std::pair("program-xid", 31U)}) {
        if (has(fault, device)) {
            set->push_back({device, types, xid});
        }
    }
    return has("bare-nvml", device) ? unsupported : ok;
}

int nvmlEventSetWait(std::deque<Event>* set, Event* event, unsigned /*milliseconds*/) {
    if (set->empty()) {
        return timeout;
    }
    *event = set->front();
    set->pop_front();
    return ok;
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin::nvml
