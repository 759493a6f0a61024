#include "engine/steps/redefinition.hpp"

#include "gpuvm/base/error.hpp"

namespace gpuvm {
namespace {

constexpr int attempts = 10;
constexpr const char* advice = "check whether something else edits this domain, and run the command again";

/// All that an edit may have touched: gpuvm's record, and the devices that it names.
auto state_of(const Definition& definition, const Edit& edit) {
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

bool Redefinition::apply(const std::string& planned_on) {
    std::string basis = planned_on;
    for (int attempt = 0; attempt < attempts; ++attempt) {
        Definition definition(basis);
        apply_edit(definition, edit_);
        const std::string edited = definition.str();
        if (std::string now = domain_.stored_xml(); now != basis) {
            basis = std::move(now);
            continue;
        }
        before_ = basis;
        connection_.define(edited);
        after_ = domain_.stored_xml();
        if (const auto omission = find_omission(Definition(*after_), edit_)) {
            throw Error(codes::define_failed, "the stored definition is not what gpuvm wrote", *omission, advice);
        }
        return attempt > 0;
    }
    throw Error(codes::define_failed, "the definition keeps changing", "it differed each time that it was read",
                advice);
}

void Redefinition::undo() const {
    if (!before_) {
        return;
    }
    const std::string now = domain_.stored_xml();
    // Without any of the edit in it, the definition is the old one, or that of whoever wrote over gpuvm's.
    if (now == before_ || state_of(Definition(now), edit_) == state_of(Definition(*before_), edit_)) {
        return;
    }
    if (after_ && now != after_) {
        throw Error(codes::define_failed, "somebody else has changed the definition since", "", advice);
    }
    connection_.define(*before_);
}

} // namespace gpuvm
