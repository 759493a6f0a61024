#pragma once

#include "gpuvm/domain/ownership.hpp"

#include <set>

namespace gpuvm {

/// Host functions that share one guest slot, in ascending order.
struct Assignment {
    std::vector<PciIdentity> functions;
    Role role = Role::card;

    bool operator==(const Assignment&) const = default;
};

/// A change to a definition. It is a value, so it can be applied again to a definition that has changed meanwhile.
struct Edit {
    std::vector<Assignment> add = {};
    std::set<PciAddress> remove = {};
    /// With one, what is added is managed by libvirt.
    std::optional<Guard> guard = {};

    bool operator==(const Edit&) const = default;
};

/// Hostdevs are appended, and those already there are adopted where they stand. A second application changes nothing.
/// True if the definition changed.
bool apply_edit(Definition& definition, const Edit& edit);

/// What `edit` asks for and `definition` lacks, if anything. libvirt drops what it dislikes without a word.
[[nodiscard]] std::optional<std::string> find_omission(const Definition& definition, const Edit& edit);

} // namespace gpuvm
