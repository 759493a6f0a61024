#include "gpuvm/probe/checks.hpp"
#include "gpuvm/probe/nvml.hpp"
#include "gpuvm/probe/survey.hpp"

#include <fmt/core.h>

namespace gpuvm::probe {
namespace {

/// As nvidia-smi spells it.
std::string uuid_of(const Device& device) {
    std::array<unsigned char, 16> bytes{};
    cu::device_uuid(bytes.data(), device.handle());
    std::string text = "GPU";
    for (std::size_t index = 0; index < bytes.size(); ++index) {
        const bool starts_group = index == 0 || index == 4 || index == 6 || index == 8 || index == 10;
        text += fmt::format("{}{:02x}", starts_group ? "-" : "", bytes.at(index));
    }
    return text;
}

/// Empty for an architecture that is newer than the table.
std::optional<int> cores_per_multiprocessor(int major, int minor) {
    if (major == 3) {
        return 192;
    }
    if (major == 7 || (minor == 0 && (major == 6 || major == 8))) {
        return 64;
    }
    return major >= 5 && major <= 12 ? std::optional(128) : std::nullopt;
}

} // namespace

void device_query(const Gpu& gpu, protocol::Outcome& outcome) {
    const Device& device = gpu.device();
    const int major = device.attribute(CuAttribute::capability_major);
    const int minor = device.attribute(CuAttribute::capability_minor);
    const int multiprocessors = device.attribute(CuAttribute::multiprocessors);
    std::size_t memory = 0;
    cu::device_memory(&memory, device.handle());
    int cuda = 0;
    cu::driver_version(&cuda);

    outcome.metrics = {{"name", device.name()},
                       {"uuid", uuid_of(device)},
                       {"compute_capability", fmt::format("{}.{}", major, minor)},
                       {"sms", multiprocessors},
                       {"memory_bytes", static_cast<std::int64_t>(memory)},
                       {"cuda_version", fmt::format("{}.{}", cuda / 1000, cuda % 1000 / 10)}};
    if (const auto cores = cores_per_multiprocessor(major, minor)) {
        outcome.metrics["cuda_cores"] = *cores * multiprocessors;
    }
    auto version = module_version();
    if (version || (version = Nvml().driver_version())) {
        outcome.metrics["driver_version"] = *version;
    }
}

} // namespace gpuvm::probe
