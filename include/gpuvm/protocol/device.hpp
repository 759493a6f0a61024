#pragma once

#include "gpuvm/base/pci.hpp"

#include <map>
#include <span>

/// What a CUDA device is, and what follows from that.
namespace gpuvm::protocol {

/// A compute capability, or a release of CUDA.
struct Version {
    int major = 0;
    int minor = 0;

    /// "12.4" or "12".
    [[nodiscard]] static std::optional<Version> parse(std::string_view text);
    [[nodiscard]] std::string str() const;

    auto operator<=>(const Version&) const = default;
};

enum class ComputeMode { shared, exclusive, prohibited };

struct CudaDevice {
    PciAddress address;
    std::string name;
    std::string uuid = {};
    Version capability = {};
    std::uint16_t multiprocessors = 0;
    std::int64_t memory_bytes = 0;
    ComputeMode mode = ComputeMode::shared;
    bool concurrent_kernels = false;
    bool managed_memory = false;
    bool ecc = false;
    /// Drivers before CUDA 12.3 do not say.
    std::optional<bool> mps = {};
    /// Its memory is the system's, as on a GB10 or a Jetson.
    bool integrated = false;

    /// A MIG instance has its card's address, and a UUID of its own.
    [[nodiscard]] bool is_instance() const { return uuid.starts_with("MIG-"); }

    bool operator==(const CudaDevice&) const = default;
};

/// A card's settings that outlive a guest, by their names in gpuvm's JSON, such as "ecc_mode".
using Settings = std::map<std::string, std::string>;

/// "ECC mode" for "ecc_mode". Empty for a name that is no setting.
[[nodiscard]] std::string_view setting_title(std::string_view name);

enum class Feature {
    int8,
    /// FP16, which every tensor core has.
    tensor,
    tensor_int8,
    tensor_bf16,
    tensor_tf32,
    concurrent_kernels,
    hyper_q,
    dynamic_parallelism,
    unified_memory,
    ecc,
};

[[nodiscard]] std::vector<Feature> all_features();
[[nodiscard]] std::string_view name_of(Feature feature);
[[nodiscard]] std::vector<std::string> names_of_features();
[[nodiscard]] std::optional<Feature> feature_named(std::string_view name);
[[nodiscard]] bool has_feature(const CudaDevice& device, Feature feature);

/// Empty for an architecture that is newer than the table.
[[nodiscard]] std::optional<int> cores_per_multiprocessor(Version capability);

/// The entries of a variable such as CUDA_VISIBLE_DEVICES. CUDA ignores all from the first invalid one on.
[[nodiscard]] std::vector<std::string_view> parse_device_list(std::string_view list);
/// Whether one of those entries is that UUID, or its start.
[[nodiscard]] bool list_has_uuid(std::string_view list, std::string_view uuid);

/// CUDA may cut a PCI domain to 16 bits.
[[nodiscard]] bool same_gpu(PciAddress a, PciAddress b);

} // namespace gpuvm::protocol
