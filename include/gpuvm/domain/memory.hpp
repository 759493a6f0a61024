#pragma once

#include "gpuvm/domain/definition.hpp"

#include <map>

namespace gpuvm {

/// A guest's RAM in bytes, all of which VFIO pins when the guest starts.
struct MemoryDemand {
    std::uint64_t total = 0;
    /// The part in huge pages, by the size of a page. Size 0 is the host's default.
    std::map<std::uint64_t, std::uint64_t> huge = {};
    std::optional<std::uint64_t> hard_limit = {};

    bool operator==(const MemoryDemand&) const = default;
};

/// Throws `bad-xml`.
[[nodiscard]] MemoryDemand read_memory_demand(const Definition& definition);

/// An amount in the element's unit. Throws `bad-xml`.
[[nodiscard]] std::uint64_t read_bytes(const Definition& definition, XmlElement element, const std::string& digits);

} // namespace gpuvm
