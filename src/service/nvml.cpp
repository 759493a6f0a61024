#include "service/nvml.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/library.hpp"
#include "gpuvm/protocol/management.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm::service {
namespace {

namespace results = protocol::nvml_results;
constexpr int driver_not_loaded = 9;

// These have the layouts of nvmlPciInfo_t, nvmlMemory_v2_t, nvmlUtilization_t and nvmlProcessInfo_t.
struct NvmlPci {
    std::array<char, 16> short_address;
    std::array<unsigned, 5> numbers;
    std::array<char, 32> address;
};
struct NvmlMemory {
    unsigned version;
    std::uint64_t total;
    std::uint64_t reserved;
    std::uint64_t free;
    std::uint64_t used;
};
struct NvmlLoad {
    unsigned compute_percent;
    unsigned memory_percent;
};
struct NvmlProcess {
    unsigned pid;
    std::uint64_t bytes;
    std::array<unsigned, 2> mig_instances;
};

const Library& nvml_library() {
    static const Library loaded("libnvidia-ml.so.1");
    return loaded;
}

template <typename... Args>
int call_nvml(const char* name, Args... args) {
    auto* function = nvml_library().find<int(Args...)>(name);
    return function != nullptr ? function(args...) : results::function_not_found;
}

/// Calls a function whose last argument receives the answer.
template <typename T = unsigned, typename... Args>
std::optional<T> query_nvml(const char* name, Args... args) {
    T value{};
    return call_nvml(name, args..., &value) == results::success ? std::optional(value) : std::nullopt;
}

template <typename... Args>
std::string query_nvml_text(const char* name, Args... args) {
    std::array<char, 97> text{};
    return call_nvml(name, args..., text.data(), unsigned{text.size() - 1}) == results::success ? text.data() : "";
}

void require_nvml(int result, const std::string& action) {
    if (result != results::success) {
        auto* explain = nvml_library().find<const char*(int)>("nvmlErrorString");
        throw Error(codes::not_shareable, "NVML could not " + action,
                    fmt::format("it reports error {} ({})", result, explain != nullptr ? explain(result) : "unknown"),
                    "mend the host's NVIDIA driver until nvidia-smi lists the card");
    }
}

/// Fills `listed` from one of NVML's lists of processes, and returns NVML's result.
int list_processes(const char* name, void* card, std::vector<NvmlProcess>& listed) {
    unsigned count = 32;
    int result = results::insufficient_size;
    for (int tries = 0; tries < 4 && result == results::insufficient_size; ++tries) {
        count *= 2; // More processes may have started since NVML counted them.
        listed.resize(count);
        result = call_nvml(name, card, &count, listed.data());
    }
    listed.resize(result == results::success ? count : 0);
    return result;
}

} // namespace

bool start_nvml() {
    const int result = nvml_library() ? call_nvml("nvmlInit_v2") : driver_not_loaded;
    if (result == driver_not_loaded) {
        return false;
    }
    require_nvml(result, "start");
    return true;
}

std::vector<NvmlCard> NvmlCard::all() {
    unsigned count = 0;
    require_nvml(call_nvml("nvmlDeviceGetCount_v2", &count), "count the cards");
    std::vector<NvmlCard> cards;
    for (unsigned index = 0; index < count; ++index) {
        if (const auto handle = query_nvml<void*>("nvmlDeviceGetHandleByIndex_v2", index)) {
            cards.push_back(NvmlCard(*handle));
        }
    }
    return cards;
}

NvmlCard::NvmlCard(PciAddress address) {
    require_nvml(call_nvml("nvmlDeviceGetHandleByPciBusId_v2", address.str().c_str(), &handle_),
                 "open the card " + address.str());
}

std::optional<sharing::HostCard> NvmlCard::describe() const {
    const auto pci = query_nvml<NvmlPci>("nvmlDeviceGetPciInfo_v3", handle_);
    const auto address = pci ? PciAddress::parse(pci->address.data()) : std::nullopt;
    const std::string uuid = query_nvml_text("nvmlDeviceGetUUID", handle_);
    if (!address || uuid.empty()) {
        return std::nullopt;
    }
    sharing::HostCard card{*address, query_nvml_text("nvmlDeviceGetName", handle_), uuid,
                           query_nvml_text("nvmlSystemGetDriverVersion")};
    card.pci_id = pci->numbers[3];
    card.pci_subsystem_id = pci->numbers[4];
    card.cuda_version = query_nvml<int>("nvmlSystemGetCudaDriverVersion_v2").value_or(0);
    call_nvml("nvmlDeviceGetCudaComputeCapability", handle_, &card.capability_major, &card.capability_minor);
    NvmlMemory memory{sizeof(NvmlMemory) | 2U << 24U, 0, 0, 0, 0};
    if (call_nvml("nvmlDeviceGetMemoryInfo_v2", handle_, &memory) == results::success) {
        card.usable_bytes = memory.total - memory.reserved;
        card.free_bytes = memory.free;
    }
    if (const auto load = query_nvml<NvmlLoad>("nvmlDeviceGetUtilizationRates", handle_)) {
        card.compute_load = load->compute_percent / 100.0;
        card.memory_load = load->memory_percent / 100.0;
    }
    constexpr int sm_clock = 1;
    constexpr int memory_clock = 2;
    card.cores = query_nvml("nvmlDeviceGetNumGpuCores", handle_);
    card.highest_sm_mhz = query_nvml("nvmlDeviceGetMaxClockInfo", handle_, sm_clock);
    card.highest_memory_mhz = query_nvml("nvmlDeviceGetMaxClockInfo", handle_, memory_clock);
    card.memory_bus_bits = query_nvml("nvmlDeviceGetMemoryBusWidth", handle_);
    unsigned mig_mode = 0;
    card.has_mig_on = query_nvml("nvmlDeviceGetMigMode", handle_, &mig_mode).has_value() && mig_mode != 0;
    card.admits_many = query_nvml<int>("nvmlDeviceGetComputeMode", handle_).value_or(0) == 0;
    return card;
}

std::vector<ProcessUse> NvmlCard::processes() const {
    std::vector<NvmlProcess> listed;
    require_nvml(list_processes("nvmlDeviceGetComputeRunningProcesses_v3", handle_, listed),
                 "list the card's processes");
    std::vector<NvmlProcess> clients;
    if (const int result = list_processes("nvmlDeviceGetMPSComputeRunningProcesses_v3", handle_, clients);
        result != results::not_supported) {
        require_nvml(result, "list the card's clients of MPS");
    }
    std::erase_if(listed, [&](const NvmlProcess& process) {
        return std::ranges::find(clients, process.pid, &NvmlProcess::pid) != clients.end();
    });
    listed.insert(listed.end(), clients.begin(), clients.end());

    constexpr std::uint64_t not_available = ~std::uint64_t{0};
    std::vector<ProcessUse> uses;
    for (const NvmlProcess& process : listed) {
        if (process.bytes != not_available) {
            uses.push_back({process.pid, process.bytes});
        }
    }
    return uses;
}

} // namespace gpuvm::service
