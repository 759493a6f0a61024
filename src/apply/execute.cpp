#include "gpuvm/apply/execute.hpp"

#include "gpuvm/apply/driver_moves.hpp"
#include "gpuvm/apply/state.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/watchdog.hpp"
#include "gpuvm/host/persistence.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

class Execution {
public:
    Execution(const Plan& plan, const World& world, const Target& target)
        : plan_(plan), world_(world), target_(target), stored_(world.bindings) {}

    std::vector<Finding> run() {
        check_stop();
        const ChangeInProgress in_progress;
        store(interim_bindings(world_, plan_));
        try {
            for (const Step& step : plan_.steps) {
                check_stop();
                // Nothing may fail after a start, since undoing it would mean killing a guest.
                if (step.action == Action::start) {
                    store(plan_.bindings);
                }
                ChangeInProgress::begin_step(step.description);
                perform(step);
            }
            store(plan_.bindings);
        } catch (const std::exception& exception) {
            roll_back(to_error(exception).finding());
        }
        return warnings_;
    }

private:
    struct Undo {
        std::string description;
        std::function<void()> action;
    };

    void store(const Bindings& bindings) {
        if (bindings != stored_) {
            store_bindings(target_.state_dir, bindings);
            stored_ = bindings;
        }
    }

    /// Each undo is registered before its step, since a step that fails may have half happened.
    void perform(const Step& step) {
        const auto on_failure = [&](std::function<void()> action) {
            undos_.push_back({step.description, std::move(action)});
        };
        if (step.action == Action::start) {
            target_.domain->start();
            return;
        }
        if (!step.device) {
            on_failure([this] { restore_definition(); });
            redefine();
            return;
        }
        const PciDevice& device = world_.host.at(*step.device);
        if (step.action == Action::persistence_off) {
            on_failure([&] {
                if (read_persistence(device.address) != Persistence::on) {
                    set_persistence(device.address, true);
                }
            });
            set_persistence(device.address, false);
        } else if (step.action == Action::bind) {
            on_failure([&] { unbind_again(device); });
            move_to_vfio(target_.connection, target_.usage, device);
        } else if (step.action == Action::release) {
            on_failure([&] { bind_again(device); });
            release(device);
        } else {
            restore_persistence(device);
        }
    }

    void unbind_again(const PciDevice& device) const {
        const auto driver = move_to_host(target_.connection, target_.usage, device);
        if (device.driver && driver != device.driver) {
            throw Error(not_back(device, *device.driver, driver), Exit::not_rolled_back);
        }
    }

    void bind_again(const PciDevice& device) const {
        if (device.on_vfio()) {
            move_to_vfio_again(target_.connection, target_.usage, device);
        }
    }

    void release(const PciDevice& device) {
        const auto driver = move_to_host(target_.connection, target_.usage, device);
        const auto known = world_.bindings.find(device.address);
        const auto expected = known != world_.bindings.end() ? known->second.host_driver : std::nullopt;
        if (expected && driver != expected) {
            warnings_.push_back(as_warning(not_back(device, *expected, driver)));
        }
    }

    void restore_persistence(const PciDevice& device) {
        try {
            set_persistence(device.address, true);
        } catch (const Error& error) {
            Finding finding = as_warning(error.finding());
            finding.code = codes::driver_not_back;
            warnings_.push_back(finding);
        }
    }

    static Finding not_back(const PciDevice& device, const std::string& expected,
                            const std::optional<std::string>& driver) {
        return {codes::driver_not_back, fmt::format("{} did not take {} back", expected, device.label()),
                "it is on " + driver.value_or("no driver"), "check that the driver's module is loaded, and see dmesg"};
    }

    /// libvirt has no compare-and-swap. The edit is made on a fresh copy, so what others changed since the plan is
    /// kept.
    void redefine() {
        const std::string before = target_.domain->stored_xml();
        Definition definition(before);
        apply_edit(definition, plan_.edit);
        xml_before_ = before;
        target_.connection.define(definition.str());
        xml_after_ = target_.domain->stored_xml();
        if (const auto omission = find_omission(Definition(*xml_after_), plan_.edit)) {
            throw Error(codes::define_failed, "the stored definition is not what gpuvm wrote", *omission,
                        "check whether something else edits this domain, and run the command again");
        }
    }

    void restore_definition() const {
        if (!xml_before_) {
            return;
        }
        const std::string now = target_.domain->stored_xml();
        if (now == xml_before_ || (!xml_after_ && find_omission(Definition(now), plan_.edit))) {
            return; // Our definition never arrived.
        }
        if (xml_after_ && now != xml_after_) {
            throw Error(codes::define_failed, "somebody else has changed the definition since", "", "");
        }
        target_.connection.define(*xml_before_);
    }

    /// Stops at the first undo that fails: going on could give the host a card that the definition still names.
    [[noreturn]] void roll_back(const Finding& failure) {
        std::string undoing = "the stored state";
        try {
            store_if_possible(interim_bindings(world_, plan_));
            for (; !undos_.empty(); undos_.pop_back()) {
                const Undo& undo = undos_.back();
                undoing = "'" + undo.description + "'";
                ChangeInProgress::begin_step("undo: " + undo.description);
                undo.action();
            }
        } catch (const std::exception& exception) {
            const Finding stuck{codes::rollback_failed, failure.summary(),
                                fmt::format("then undoing {} failed: {}", undoing, exception.what()),
                                "correct that, and run 'gpuvm recover'"};
            throw Error(stuck, Exit::not_rolled_back, {failure, stuck});
        }
        store_if_possible(world_.bindings);
        throw Error(failure, Exit::rolled_back);
    }

    /// A full disk must not stop a rollback. A stale record does no harm, since the next command settles it.
    void store_if_possible(const Bindings& bindings) {
        try {
            store(bindings);
        } catch (const Error& error) {
            log::progress("{}", error.what());
        }
    }

    const Plan& plan_;
    const World& world_;
    const Target& target_;
    Bindings stored_;
    std::vector<Undo> undos_;
    std::vector<Finding> warnings_;
    std::optional<std::string> xml_before_;
    std::optional<std::string> xml_after_;
};

} // namespace

std::vector<Finding> execute(const Plan& plan, const World& world, const Target& target) {
    return Execution(plan, world, target).run();
}

} // namespace gpuvm
