#include "gpuvm/protocol/device.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/protocol/checks.hpp"

#include <array>

namespace gpuvm::protocol {
namespace {

// The features' names, in the order of the enumeration Feature.
constexpr std::array<std::string_view, 10> feature_names{"int8",           "tensor",
                                                         "tensor-int8",    "tensor-bf16",
                                                         "tensor-tf32",    "concurrent-kernels",
                                                         "hyper-q",        "dynamic-parallelism",
                                                         "unified-memory", "ecc"};

/// Whether the GPU is one of the two smallest Turing chips. They accept tensor instructions, but have no tensor cores.
bool is_small_turing(const CudaDevice& device) {
    constexpr std::array<std::string_view, 9> models{"T400",  "T500",  "T550",  "T600", "T1000",
                                                     "T1200", "T2000", "MX450", "MX550"};
    const std::vector<std::string_view> parts = words(device.name);
    return device.capability == Version{7, 5} &&
           (contains(device.name, "GTX 16") ||
            std::any_of(parts.begin(), parts.end(), [&](std::string_view part) { return has(models, part); }));
}

} // namespace

std::optional<Version> Version::parse(std::string_view text) {
    const std::vector<std::string_view> parts = split(text, '.');
    const auto major = parse_number<std::uint16_t>(parts.front());
    const auto minor = parse_number<std::uint16_t>(parts.size() > 1 ? parts[1] : "0");
    return major && minor && parts.size() <= 2 ? std::optional(Version{*major, *minor}) : std::nullopt;
}

std::string Version::str() const {
    return std::to_string(major) + "." + std::to_string(minor);
}

std::string_view setting_title(std::string_view name) {
    using Title = std::pair<std::string_view, std::string_view>;
    static constexpr std::array<Title, 4> titles{{{metric::ecc_mode.name, "ECC mode"},
                                                  {metric::mig_mode.name, "MIG mode"},
                                                  {metric::vbios_version.name, "VBIOS version"},
                                                  {metric::confidential_mode.name, "confidential mode"}}};
    const auto* found = std::ranges::find(titles, name, &Title::first);
    return found != titles.end() ? found->second : "";
}

std::vector<Feature> all_features() {
    std::vector<Feature> features;
    for (std::size_t index = 0; index < feature_names.size(); ++index) {
        features.push_back(static_cast<Feature>(index));
    }
    return features;
}

std::string_view name_of(Feature feature) {
    return feature_names.at(static_cast<std::size_t>(feature));
}

std::vector<std::string> names_of_features() {
    return {feature_names.begin(), feature_names.end()};
}

std::optional<Feature> feature_named(std::string_view name) {
    const auto* found = std::find(feature_names.begin(), feature_names.end(), name);
    return found != feature_names.end() ? std::optional(static_cast<Feature>(found - feature_names.begin()))
                                        : std::nullopt;
}

bool has_feature(const CudaDevice& device, Feature feature) {
    const auto since = [&](int major, int minor) { return device.capability >= Version{major, minor}; };
    switch (feature) {
    case Feature::int8:
        return since(6, 1);
    case Feature::tensor:
        return since(7, 0) && !is_small_turing(device);
    case Feature::tensor_int8:
        return since(7, 2) && !is_small_turing(device);
    case Feature::tensor_bf16:
    case Feature::tensor_tf32:
        return since(8, 0);
    case Feature::concurrent_kernels:
        return device.concurrent_kernels;
    case Feature::hyper_q:
        return since(3, 5) && device.concurrent_kernels;
    case Feature::dynamic_parallelism:
        return since(3, 5);
    case Feature::unified_memory:
        return device.managed_memory;
    case Feature::ecc:
        break;
    }
    return device.ecc;
}

std::optional<int> cores_per_multiprocessor(Version capability) {
    const auto [major, minor] = capability;
    if (major == 3) {
        return 192;
    }
    if (major == 7 || (minor == 0 && (major == 6 || major == 8))) {
        return 64;
    }
    return major >= 5 && major <= 12 ? std::optional(128) : std::nullopt;
}

std::vector<std::string_view> parse_device_list(std::string_view list) {
    std::vector<std::string_view> entries;
    for (const std::string_view part : split(list, ',')) {
        const std::string_view entry = trim(part);
        if (!entry.starts_with("GPU-") && !entry.starts_with("MIG-") && !parse_number<unsigned>(entry)) {
            break;
        }
        entries.push_back(entry);
    }
    return entries;
}

bool list_has_uuid(std::string_view list, std::string_view uuid) {
    return std::ranges::any_of(parse_device_list(list),
                               [&](std::string_view entry) { return uuid.starts_with(entry); });
}

bool same_gpu(PciAddress a, PciAddress b) {
    a.domain &= 0xffffU;
    b.domain &= 0xffffU;
    return a == b;
}

} // namespace gpuvm::protocol
