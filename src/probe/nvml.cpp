#include "gpuvm/probe/nvml.hpp"

#include "gpuvm/base/library.hpp"
#include "gpuvm/protocol/throttling.hpp"

#include <array>

namespace gpuvm::probe::nvml {
namespace {

constexpr int insufficient_size = 7;
constexpr int gpu_is_lost = 15;

/// nvmlPciInfo_t
struct PciInfo {
    std::array<char, 16> short_address;
    std::array<unsigned, 5> numbers;
    std::array<char, 32> address;
};

template <typename... Args>
std::optional<std::string> text_from(const char* name, Args... args) {
    std::array<char, 97> text{};
    return call(name, args..., text.data(), unsigned{text.size() - 1}) == success
               ? std::optional<std::string>(text.data())
               : std::nullopt;
}

std::optional<double> watts(std::optional<unsigned> milliwatts) {
    return milliwatts ? std::optional(*milliwatts / 1e3) : std::nullopt;
}

unsigned count_processes(void* device) {
    unsigned total = 0;
    for (const char* name : {"nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetGraphicsRunningProcesses"}) {
        // With room for none, the call only counts, and so the layout of its records does not matter.
        unsigned count = 0;
        total += call(name, device, &count, static_cast<void*>(nullptr)) == insufficient_size ? count : 0;
    }
    return total;
}

/// Null if it has none.
void* first_instance(void* device) {
    unsigned places = 0;
    call("nvmlDeviceGetMaxMigDeviceCount", device, &places);
    for (unsigned place = 0; place < places; ++place) {
        void* instance = nullptr;
        if (call("nvmlDeviceGetMigDeviceHandleByIndex", device, place, &instance) == success) {
            return instance;
        }
    }
    return nullptr;
}

std::optional<protocol::ManagedGpu> describe(unsigned index) {
    void* device = nullptr;
    PciInfo info{};
    if (call("nvmlDeviceGetHandleByIndex_v2", index, &device) != success ||
        call("nvmlDeviceGetPciInfo_v3", device, &info) != success) {
        return std::nullopt;
    }
    const auto address = PciAddress::parse(info.address.data());
    if (!address) {
        return std::nullopt;
    }
    unsigned mig = 0;
    unsigned pending = 0;
    call("nvmlDeviceGetMigMode", device, &mig, &pending);
    // Only the instance is tested, and only root may count the processes of the whole card.
    void* instance = mig != 0 ? first_instance(device) : nullptr;
    return protocol::ManagedGpu{*address, text_from("nvmlDeviceGetUUID", device).value_or(""),
                                count_processes(instance != nullptr ? instance : device), mig != 0,
                                instance != nullptr ? text_from("nvmlDeviceGetUUID", instance) : std::nullopt};
}

} // namespace

void* symbol(const char* name) {
    // It is never shut down: the process ends instead.
    static const Library library("libnvidia-ml.so.1");
    static const bool started = [] {
        auto* start = library.find<int()>("nvmlInit_v2");
        return start != nullptr && start() == success;
    }();
    return started ? dlsym(library.handle(), name) : nullptr;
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

Card::Card(PciAddress address) : lookup_(call("nvmlDeviceGetHandleByPciBusId_v2", address.str().c_str(), &handle_)) {
    handle_ = lookup_ == success ? handle_ : nullptr;
}

Sensors Card::sensors() const {
    constexpr int die = 0;
    constexpr int sm_clock = 1;
    auto throttling = query<unsigned long long>("nvmlDeviceGetCurrentClocksEventReasons");
    return {watts(query("nvmlDeviceGetPowerUsage")), query("nvmlDeviceGetTemperature", die),
            query("nvmlDeviceGetClockInfo", sm_clock),
            throttling ? throttling : query<unsigned long long>("nvmlDeviceGetCurrentClocksThrottleReasons")};
}

std::optional<double> Card::power_limit_w() const {
    return watts(query("nvmlDeviceGetEnforcedPowerLimit"));
}

bool Card::is_lost() const {
    unsigned degrees = 0;
    return (handle_ != nullptr ? call("nvmlDeviceGetTemperature", handle_, 0, &degrees) : lookup_) == gpu_is_lost;
}

std::optional<bool> Card::has_nvlink_to(const Card& peer) const {
    constexpr int over_nvlink = 2;
    const auto status = peer ? query<int>("nvmlDeviceGetP2PStatus", peer.handle_, over_nvlink) : std::nullopt;
    return status ? std::optional(*status == 0) : std::nullopt;
}

protocol::Management survey() {
    protocol::Management management{text_from("nvmlSystemGetDriverVersion")};
    unsigned count = 0;
    call("nvmlDeviceGetCount_v2", &count);
    for (unsigned index = 0; index < count; ++index) {
        if (const auto gpu = describe(index)) {
            management.gpus.push_back(*gpu);
        }
    }
    return management;
}

} // namespace gpuvm::probe::nvml
