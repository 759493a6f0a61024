#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/model/step.hpp"
#include "gpuvm/model/world.hpp"

namespace gpuvm {

/// The output of a planner: what a command would do, or why it must not.
struct Plan {
    /// The cards that the command is about.
    std::vector<PciAddress> gpus = {};
    /// The engine refuses a plan that has an error among its findings.
    std::vector<Finding> findings = {};
    std::vector<Step> steps = {};
    /// The change to the domain's definition. The planner builds it here, and copies it into its step::Define.
    Edit edit = {};
    /// The bindings as they will be once every step has run.
    Bindings bindings = {};
    /// The boot rules as they will be once every step has run.
    BootRules boot_rules = {};
    /// True if the running guest will differ from its stored definition until it is restarted.
    bool pending_restart = false;
    /// True if some device goes to VFIO only at the host's next boot.
    bool pending_reboot = false;
    /// Sentences that explain each change to the definition beyond its devices.
    std::vector<std::string> reasons = {};
    /// True if the plan must be made again once the versions of libvirt and QEMU have been read.
    bool depends_on_versions = false;
    /// True if the plan must be made again once the CPU pins of other domains have been read.
    bool depends_on_pins = false;

    /// Returns the plan's steps of one kind.
    template <typename Kind>
    [[nodiscard]] std::vector<Kind> steps_of_kind() const {
        std::vector<Kind> found;
        for (const Step& step : steps) {
            if (const auto* kind = std::get_if<Kind>(&step)) {
                found.push_back(*kind);
            }
        }
        return found;
    }
};

/// Returns a plan that leaves everything as it is. Every planner starts from this.
[[nodiscard]] inline Plan empty_plan(const World& world) {
    return {.bindings = *world.bindings, .boot_rules = *world.boot_rules};
}

} // namespace gpuvm
