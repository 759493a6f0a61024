#pragma once

#include "gpuvm/domain/definition.hpp"

#include <map>

/// Reads how much memory a guest needs from the host.
namespace gpuvm {

/// A guest's RAM in bytes, all of which VFIO pins when the guest starts.
struct MemoryDemand {
    std::uint64_t total = 0;
    /// The bytes that are in huge pages, by page size. The page size 0 stands for the host's default size.
    std::map<std::uint64_t, std::uint64_t> huge = {};
    /// The <hard_limit> of <memtune>, which caps all the memory of the guest's QEMU process.
    std::optional<std::uint64_t> hard_limit = {};

    bool operator==(const MemoryDemand&) const = default;
};

/// Reads the guest's memory from its definition. Throws `bad-xml`.
[[nodiscard]] MemoryDemand read_memory_demand(const Definition& definition);

/// Converts `digits`, which are in the unit that `element` names, to bytes. Throws `bad-xml`.
[[nodiscard]] std::uint64_t read_bytes(const Definition& definition, XmlElement element, const std::string& digits);

} // namespace gpuvm
