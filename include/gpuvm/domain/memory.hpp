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

/// Whether a set in libvirt's notation, such as "0-3,^2,8", has this member.
[[nodiscard]] bool set_contains(std::string_view set, std::uint32_t member);

} // namespace gpuvm
