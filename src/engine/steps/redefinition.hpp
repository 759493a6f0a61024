#pragma once

#include "gpuvm/domain/edit.hpp"
#include "gpuvm/virt/connection.hpp"

namespace gpuvm {

/// An edit of a stored definition, and its undo. libvirt has no compare-and-swap, so the edit is made ready first, and
/// written only if the definition, read once more, is still the one that it was made on.
class Redefinition {
public:
    Redefinition(const virt::Connection& connection, const virt::Domain& domain, const Edit& edit)
        : connection_(connection), domain_(domain), edit_(edit) {}

    /// `planned_on` is the definition as the command first read it. True if somebody has changed it since.
    bool apply(const std::string& planned_on);
    /// Does nothing if the edit never arrived.
    void undo() const;

private:
    const virt::Connection& connection_;
    const virt::Domain& domain_;
    const Edit& edit_;
    std::optional<std::string> before_;
    std::optional<std::string> after_;
};

} // namespace gpuvm
