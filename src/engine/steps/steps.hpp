#pragma once

#include "engine/steps/redefinition.hpp"
#include "gpuvm/base/duration.hpp"
#include "gpuvm/engine/store/lock.hpp"
#include "gpuvm/host/usage.hpp"
#include "gpuvm/plan/checks/devices.hpp"

#include <functional>

namespace gpuvm {

/// What a plan acts on.
struct Target {
    const HostLock& lock;
    const virt::Connection& connection;
    UsageReader& usage;
    Path state_dir;
    /// Null if the plan has no step on a domain.
    const virt::Domain* domain = nullptr;
    const DomainState* planned_on = nullptr;
    /// How long a guest may take to let go of a device; with 0, the default.
    Duration unplug_limit = {};
};

/// Performs a plan's steps, and knows how to take each back.
class StepRunner {
public:
    StepRunner(const Plan& plan, const World& world, const Target& target)
        : plan_(plan), world_(world), target_(target) {}

    void perform(const Step& step);
    /// In reverse, including a step that failed, since that may have half happened. Stops at the first undo that fails:
    /// going on could give the host a card that the definition still names.
    void undo_all();

    [[nodiscard]] const Findings& warnings() const { return warnings_; }

private:
    struct Undo {
        Step step;
        std::function<void()> action;
    };

    void bind(const Step& step, const PciDevice& device);
    void release(const Step& step, const PciDevice& device);
    void turn_off_persistence(const Step& step, PciAddress address);
    void write_rule(const Step& step, PciAddress address);
    void remove_rule(const Step& step, PciAddress address);
    void restore_rule(PciAddress address) const;
    void set_up_hook(const Step& step);
    void define(const Step& step);
    void plug_in(const Step& step, PciAddress address);
    void pull_out(const Step& step, PciAddress address);

    const Plan& plan_;
    const World& world_;
    const Target& target_;
    std::optional<Redefinition> redefinition_;
    std::vector<Undo> undos_;
    Findings warnings_;
};

} // namespace gpuvm
