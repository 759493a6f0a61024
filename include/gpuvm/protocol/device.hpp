#pragma once

#include "gpuvm/base/pci.hpp"

#include <map>
#include <span>

/// The properties of a CUDA device, and the features that follow from them.
namespace gpuvm::protocol {

/// A compute capability, or a release of CUDA.
struct Version {
    int major = 0;
    int minor = 0;

    /// Parses "12.4" or "12". Returns nothing for any other text.
    [[nodiscard]] static std::optional<Version> parse(std::string_view text);
    [[nodiscard]] std::string str() const;

    auto operator<=>(const Version&) const = default;
};

enum class ComputeMode { shared, exclusive, prohibited };

/// A GPU or MIG instance, as the CUDA driver describes it.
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
    /// Whether the process uses the GPU through MPS. Drivers before CUDA 12.3 do not report this.
    std::optional<bool> mps = {};
    /// The GPU shares the system's memory, as on a GB10 or a Jetson.
    bool integrated = false;

    /// Whether the device is a MIG instance, which has its card's address and a UUID of its own.
    [[nodiscard]] bool is_instance() const { return uuid.starts_with("MIG-"); }

    bool operator==(const CudaDevice&) const = default;
};

/// A card's settings that outlive a guest, by their names in gpuvm's JSON, such as "ecc_mode".
using Settings = std::map<std::string, std::string>;

/// Returns a setting's name for people, such as "ECC mode" for "ecc_mode", or an empty string for an unknown setting.
[[nodiscard]] std::string_view setting_title(std::string_view name);

/// What a GPU may be able to do. `--require` and `--needs` name these.
enum class Feature {
    int8,
    /// Tensor cores with FP16, which every tensor core supports.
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

/// Returns the CUDA cores of one SM, or nothing for an architecture that gpuvm does not know yet.
[[nodiscard]] std::optional<int> cores_per_multiprocessor(Version capability);

/// Splits a variable such as CUDA_VISIBLE_DEVICES into its entries. Like CUDA, it stops at the first invalid entry.
[[nodiscard]] std::vector<std::string_view> parse_device_list(std::string_view list);
/// Whether a list such as CUDA_VISIBLE_DEVICES has an entry that is `uuid`, or a prefix of it.
[[nodiscard]] bool list_has_uuid(std::string_view list, std::string_view uuid);

/// Whether two addresses name the same GPU. CUDA may cut a PCI domain to 16 bits, so only those bits are compared.
[[nodiscard]] bool same_gpu(PciAddress a, PciAddress b);

} // namespace gpuvm::protocol
