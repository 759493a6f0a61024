#include "engine/steps/redefinition.hpp"

#include "gpuvm/base/error.hpp"

namespace gpuvm {
namespace {

constexpr int define_attempts = 10;
constexpr const char* other_editor_fix = "check whether something else edits this domain, and run the command again";

/// Returns the parts of a definition that an edit may have touched: gpuvm's record, and the devices that the edit
/// names.
auto edited_parts(const Definition& definition, const Edit& edit) {
    std::set<PciAddress> addresses = edit.remove;
    for (const Assignment& assignment : edit.add) {
        for (const PciIdentity& function : assignment.functions) {
            addresses.insert(function.address);
        }
    }
    std::vector<std::string> hostdevs;
    for (const Hostdev& hostdev : definition.hostdevs()) {
        if (addresses.contains(hostdev.source)) {
            hostdevs.push_back(hostdev.element.str());
        }
    }
    return std::pair(read_ownership(definition), hostdevs);
}

} // namespace

bool Redefinition::apply(DomainControl& domain, const Edit& edit, const std::string& planned_on_xml) {
    std::string basis = planned_on_xml;
    for (int attempt = 0; attempt < define_attempts; ++attempt) {
        Definition definition(basis);
        apply_edit(definition, edit);
        const std::string edited = definition.str();
        if (std::string now = domain.stored_xml(); now != basis) {
            basis = std::move(now);
            continue;
        }
        before_ = basis;
        domain.define(edited);
        after_ = domain.stored_xml();
        if (const auto omission = find_unapplied_change(Definition(*after_), edit)) {
            throw Error(codes::define_failed, "the stored definition is not what gpuvm wrote", *omission,
                        other_editor_fix);
        }
        return attempt > 0;
    }
    throw Error(codes::define_failed, "the domain's definition keeps changing",
                "it was different each time that gpuvm read it", other_editor_fix);
}

void Redefinition::undo(DomainControl& domain, const Edit& edit) const {
    if (!before_) {
        return;
    }
    const std::string now = domain.stored_xml();
    // A definition that has none of the edit is the old one, or that of somebody who has overwritten gpuvm's.
    if (now == before_ || edited_parts(Definition(now), edit) == edited_parts(Definition(*before_), edit)) {
        return;
    }
    if (after_ && now != after_) {
        throw Error(codes::define_failed, "somebody else has changed the definition since gpuvm's edit", "",
                    other_editor_fix);
    }
    domain.define(*before_);
}

} // namespace gpuvm
