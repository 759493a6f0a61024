#include "probe/nvml.hpp"

#include "gpuvm/base/library.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/protocol/throttling.hpp"

namespace gpuvm::probe::nvml {
namespace {

constexpr int sm_clock = 1;

/// The layout of NVML's nvmlFieldValue_t.
struct FieldValue {
    unsigned id;
    unsigned scope;
    long long timestamp;
    long long latency;
    int type;
    int result;
    /// For a field of type unsigned int, the first element holds the value.
    std::array<unsigned, 2> value;
};

const Library& library() {
    static const Library loaded("libnvidia-ml.so.1");
    return loaded;
}

Answer<double> watts(Answer<unsigned> milliwatts) {
    return {milliwatts.result, milliwatts.value / 1e3};
}

} // namespace

int start() {
    // NVML is never shut down: the process ends instead.
    static const int result = [] {
        auto* init = library().find<int()>("nvmlInit_v2");
        return init != nullptr ? init() : library_not_found;
    }();
    return result;
}

void* symbol(const char* name) {
    return start() == success ? dlsym(library().handle(), name) : nullptr;
}

bool means_unsupported(int result) {
    return has(std::array{not_supported, function_not_found, argument_version_mismatch, deprecated}, result);
}

protocol::Names throttling_names(unsigned long long bits) {
    protocol::Names names;
    for (const protocol::Throttling& reason : protocol::throttling::all) {
        if ((bits & reason.bit) != 0) {
            names.emplace_back(reason.name);
        }
    }
    return names;
}

Card::Card(PciAddress address) {
    handle_.result = call("nvmlDeviceGetHandleByPciBusId_v2", address.str().c_str(), &handle_.value);
}

Answer<unsigned> Card::field(unsigned id, unsigned scope) const {
    // A driver that is older than a field refuses it as an invalid argument, or leaves the struct as it is.
    FieldValue field{id, scope, 0, 0, 0, not_supported, {}};
    const int call_result = ask("nvmlDeviceGetFieldValues", 1, &field);
    const int result = call_result != success ? call_result : field.result;
    return {result == invalid_argument ? not_supported : result, field.value[0]};
}

Answer<double> Card::power_w() const {
    return watts(query("nvmlDeviceGetPowerUsage"));
}

Answer<double> Card::power_limit_w() const {
    return watts(query("nvmlDeviceGetEnforcedPowerLimit"));
}

Answer<unsigned> Card::temperature_c() const {
    constexpr int die = 0;
    return query("nvmlDeviceGetTemperature", die);
}

Answer<unsigned long long> Card::throttling() const {
    const auto bits = query<unsigned long long>("nvmlDeviceGetCurrentClocksEventReasons");
    return bits.result != function_not_found ? bits
                                             : query<unsigned long long>("nvmlDeviceGetCurrentClocksThrottleReasons");
}

Sensors Card::sensors() const {
    return {power_w().known(), temperature_c().known(), query("nvmlDeviceGetClockInfo", sm_clock).known(),
            throttling().known()};
}

std::optional<unsigned> Card::highest_sm_mhz() const {
    return query("nvmlDeviceGetMaxClockInfo", sm_clock).known();
}

std::optional<bool> Card::has_nvlink_to(const Card& peer) const {
    constexpr int over_nvlink = 2;
    const auto status = peer ? query<int>("nvmlDeviceGetP2PStatus", peer.handle(), over_nvlink) : Answer<int>();
    return status ? std::optional(status.value == 0) : std::nullopt;
}

void put_link_limits(protocol::Metrics& metrics, const Card& card) {
    // The older query gives the lower of the card's generation and its slot's.
    const auto own = card.query("nvmlDeviceGetGpuMaxPcieLinkGeneration");
    put_if_known(metrics, metric::link_max_generation,
                 (own ? own : card.query("nvmlDeviceGetMaxPcieLinkGeneration")).known());
    put_if_known(metrics, metric::link_max_width, card.query("nvmlDeviceGetMaxPcieLinkWidth").known());
}

} // namespace gpuvm::probe::nvml
