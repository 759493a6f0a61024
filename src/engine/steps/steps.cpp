#include "engine/steps/steps.hpp"

#include "engine/steps/boot_rules.hpp"
#include "engine/steps/driver_moves.hpp"
#include "engine/steps/hook.hpp"
#include "engine/steps/hot_plug.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/host/modules.hpp"
#include "gpuvm/host/persistence.hpp"
#include "gpuvm/virt/daemon.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

constexpr Duration default_unplug_limit = std::chrono::seconds(30);

StepTimeout patience_for(const Step& step) {
    return step.action == Action::bind || step.action == Action::release ? StepTimeout::limited
                                                                         : StepTimeout::until_stopped;
}

Finding not_back(const PciDevice& device, const std::string& expected, const std::optional<std::string>& driver) {
    return {codes::driver_not_back, fmt::format("{} did not take {} back", expected, device.label()),
            "it is on " + driver.value_or("no driver"), "check that the driver's module is loaded, and see dmesg"};
}

/// With the VFIO driver that the device has, if it has one.
void write_rule_for(const PciIdentity& device) {
    const auto driver = current_driver(device.address);
    write_boot_rule(device, driver && sysfs::is_vfio_driver(*driver) ? *driver : vfio_driver_for(device.address));
}

} // namespace

void StepRunner::perform(const Step& step) {
    ChangeInProgress::begin_step(step.description, patience_for(step));
    const PciAddress address = step.device.value_or(PciAddress{});
    switch (step.action) {
    case Action::unplug:
        return pull_out(step, address);
    case Action::persistence_off:
        return turn_off_persistence(step, address);
    case Action::bind:
        return bind(step, world_.host.at(address));
    case Action::write_rule:
        return write_rule(step, address);
    case Action::install_hook:
        return set_up_hook(step);
    case Action::define:
        return define(step);
    case Action::remove_rule:
        return remove_rule(step, address);
    case Action::release:
        return release(step, world_.host.at(address));
    case Action::persistence_on:
        return append(warnings_, restore_persistence(address));
    case Action::plug:
        return plug_in(step, address);
    case Action::start:
        return target_.domain->start();
    case Action::reclaim:
        break;
    }
}

void StepRunner::undo_all() {
    for (; !undos_.empty(); undos_.pop_back()) {
        const Undo& undo = undos_.back();
        ChangeInProgress::begin_step("undo: " + undo.step.description, patience_for(undo.step));
        try {
            undo.action();
        } catch (const std::exception& exception) {
            throw Error(codes::rollback_failed, fmt::format("undoing '{}' failed", undo.step.description),
                        exception.what(), "correct that, and run 'gpuvm recover'");
        }
    }
}

void StepRunner::turn_off_persistence(const Step& step, PciAddress address) {
    undos_.push_back({step, [address] {
                          if (read_persistence(address) != Persistence::on) {
                              set_persistence(address, true);
                          }
                      }});
    set_persistence(address, false);
}

void StepRunner::bind(const Step& step, const PciDevice& device) {
    undos_.push_back({step, [&] {
                          const auto driver = move_to_host(target_.connection, target_.usage, device, device.driver);
                          if (device.driver && driver != device.driver) {
                              throw Error(not_back(device, *device.driver, driver), Exit::not_rolled_back);
                          }
                      }});
    move_to_vfio(target_.connection, target_.usage, device);
}

void StepRunner::release(const Step& step, const PciDevice& device) {
    if (device.on_vfio()) {
        undos_.push_back({step, [&] { move_to_vfio_again(target_.connection, target_.usage, device); }});
    }
    const auto known = world_.bindings.find(device.address);
    const auto expected = known != world_.bindings.end() ? known->second.host_driver : std::nullopt;
    if (const auto driver = move_to_host(target_.connection, target_.usage, device, expected);
        expected && driver != expected) {
        warnings_.push_back(as_warning(not_back(device, *expected, driver)));
    }
}

/// On a host whose /etc is read-only, a card should still work until the next boot.
void StepRunner::write_rule(const Step& step, PciAddress address) {
    undos_.push_back({step, [this, address] { restore_rule(address); }});
    try {
        write_rule_for(plan_.boot_rules.at(address));
    } catch (const Error& error) {
        if (plan_.pending_reboot) {
            throw;
        }
        warnings_.push_back(as_warning({codes::not_persistent, address.str() + " will not be on VFIO after a reboot",
                                        error.what(), "correct that, and run the command again"}));
    }
}

void StepRunner::remove_rule(const Step& step, PciAddress address) {
    undos_.push_back({step, [this, address] { restore_rule(address); }});
    remove_boot_rule(address);
}

void StepRunner::restore_rule(PciAddress address) const {
    const auto before = world_.boot_rules.find(address);
    if (before == world_.boot_rules.end()) {
        remove_boot_rule(address);
    } else if (const BootRules now = read_boot_rules(); !now.contains(address) || now.at(address) != before->second) {
        write_rule_for(before->second);
    }
}

void StepRunner::set_up_hook(const Step& step) {
    const bool was_there = has_hook();
    undos_.push_back({step, [was_there] {
                          if (!was_there) {
                              remove_hook();
                          }
                      }});
    install_hook();
    if (!target_.connection.is_to_system_daemon()) {
        return;
    }
    virt::reload_daemon();
    if (virt::is_daemon_confined() && !is_in_system_folder()) {
        warnings_.push_back(as_warning({codes::hook_missing, "libvirt may be unable to run gpuvm's hook",
                                        "AppArmor confines it, and its usual profile would then refuse each start",
                                        "copy gpuvm to /usr/bin, and repeat the command with that copy"}));
    }
}

void StepRunner::define(const Step& step) {
    redefinition_.emplace(target_.connection, *target_.domain, plan_.edit);
    undos_.push_back({step, [this] { redefinition_->undo(); }});
    if (redefinition_->apply(target_.planned_on->stored_xml)) {
        warnings_.push_back(as_warning(
            {codes::edit_merged, fmt::format("somebody else changed domain '{}' meanwhile", target_.domain->name()),
             "their edit is kept, and gpuvm's was made on top of it", "none needed"}));
    }
}

void StepRunner::plug_in(const Step& step, PciAddress address) {
    const std::string& xml = plan_.live_devices.at(address);
    undos_.push_back(
        {step, [&, address] { unplug(*target_.domain, address, xml, default_unplug_limit, Stoppable::no); }});
    plug(*target_.domain, address, xml);
}

void StepRunner::pull_out(const Step& step, PciAddress address) {
    const std::string& xml = plan_.live_devices.at(address);
    undos_.push_back({step, [&, address] {
                          if (target_.domain->is_running()) {
                              plug(*target_.domain, address, xml);
                          }
                      }});
    unplug(*target_.domain, address, xml,
           target_.unplug_limit != Duration() ? target_.unplug_limit : default_unplug_limit, Stoppable::yes);
}

} // namespace gpuvm
