#pragma once

#include "engine/control/control.hpp"
#include "gpuvm/domain/edit/edit.hpp"

namespace gpuvm {

/// One edit of a stored definition, and its undo. libvirt has no compare-and-swap. So the new definition is prepared
/// first, and is written only if the stored one, read once more, has not changed meanwhile.
class Redefinition {
public:
    /// `planned_on_xml` is the definition as the command first read it. Returns true if somebody has changed it since,
    /// in which case the edit is applied on top of their change.
    bool apply(DomainControl& domain, const Edit& edit, const std::string& planned_on_xml);
    /// Restores the earlier definition. Does nothing if the edit is not in the stored definition.
    void undo(DomainControl& domain, const Edit& edit) const;

private:
    std::optional<std::string> before_;
    std::optional<std::string> after_;
};

} // namespace gpuvm
