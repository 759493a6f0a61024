#include "gpuvm/engine/power.hpp"

#include "engine/observe/mediated_checks.hpp"
#include "engine/observe/rom_access.hpp"
#include "engine/queue/power_off.hpp"
#include "engine/run_change.hpp"
#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/domain/edit/share.hpp"
#include "gpuvm/engine/loans.hpp"
#include "gpuvm/engine/observe/daemon_checks.hpp"
#include "gpuvm/plan/doctor.hpp"
#include "gpuvm/plan/power.hpp"
#include "gpuvm/virt/power.hpp"

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

constexpr const char* stop_action = "stop";
/// A guest that is still booting does not notice its power button, so the button is pressed again after this time.
constexpr Duration power_button_interval = 3s;

std::string power_off_command(const virt::Domain& domain) {
    return gpuvm_command({"stop", gpuvm_domain(domain.name(), domain.uuid()), "--force"});
}

/// Returns the finding for a guest that has a QEMU process, but whose CPUs stand still until somebody acts.
std::optional<Finding> check_halted(const virt::Domain& domain) {
    const virt::PowerState state = virt::power_state(domain);
    const std::string name = virsh_domain(domain.name(), domain.uuid());
    std::string fix;
    if (state == virt::PowerState::paused) {
        fix = "resume the guest; run: " + virsh_command({"resume", name});
    } else if (state == virt::PowerState::suspended) {
        fix = "wake the guest; run: " + virsh_command({"dompmwakeup", name});
    } else if (state == virt::PowerState::crashed) {
        fix = "power the guest off first; run: " + power_off_command(domain);
    } else {
        return std::nullopt;
    }
    return Finding{codes::domain_not_running, fmt::format("domain '{}' is not running", domain.name()),
                   domain.why_not_running().value_or(virt::NotRunning()).reason, fix};
}

ChangeReport finish_start(Transaction& change) {
    const DomainState& domain = change.domain();
    const std::vector<PciAddress> functions =
        functions_to_diagnose(change.world(), {.domain = domain, .selection = {}});
    change.reserve(functions);
    if (domain.live_xml) {
        refuse_halted_guest(change.connection().find(domain.name));
        return change.finish(empty_plan(change.world()), functions);
    }
    const bool has_share = read_share(Definition(domain.stored_xml)).has_value();
    change.observe({.usage = functions,
                    .condition = functions,
                    .layout = functions,
                    .versions = !functions.empty(),
                    .pins_of_others_than = domain.name,
                    .share_service = has_share});
    const auto planner = [&] { return plan_start(change.world(), domain); };
    Plan plan = planner();
    change.reserve_memory(plan, planner);
    if (const Sources& sources = change.options().sources; !sources.host_file) {
        const Definition definition(domain.stored_xml);
        append(plan.findings, check_rom_files(change.connection(), definition));
        append(plan.findings, check_daemons_for_start(sources.uri, definition));
        append(plan.findings, check_mediated_devices_exist(definition));
    }
    return change.finish(std::move(plan), functions);
}

/// Asks the guest agent for a shutdown on a thread of its own, since a frozen guest would hold the call for a minute.
void ask_agent_to_shut_down(const virt::Connection& connection, virt::Domain guest) {
    std::thread([connection, guest = std::move(guest)] { virt::request_shutdown_by_agent(guest); }).detach();
}

/// Asks the guest to shut down until it has, and throws `still-running` if `limit` passes first.
void shut_guest_down(const virt::Connection& connection, const virt::Domain& domain, Duration limit) {
    const std::string fix = "to power the guest off, run: " + power_off_command(domain);
    if (const auto halted = check_halted(domain)) {
        throw Error(codes::still_running, fmt::format("domain '{}' cannot shut down", domain.name()), halted->cause,
                    fix);
    }
    log::progress("waiting for {} to shut down", domain.name());
    log::start_timer(limit);
    const auto start = Clock::now();
    bool has_asked_agent = false;
    for (int presses = 0;; pause_for(100ms)) {
        // The domain is looked up each time, since a transient one goes away when it stops.
        std::optional<virt::Domain> guest = connection.find_by_uuid(domain.uuid());
        if (!guest || !guest->was_running()) {
            return;
        }
        if (presses > 0 && Clock::now() >= start + limit) {
            throw Error(codes::still_running,
                        fmt::format("domain '{}' has not shut down within {}", domain.name(), format_duration(limit)),
                        "it may still be shutting down, or it ignores its power button",
                        "allow more time with --wait; or, " + fix);
        }
        if (Clock::now() < start + presses * power_button_interval) {
            continue;
        }
        (void)guest->request_shutdown();
        // Some guests ignore the button, such as a desktop that asks its user first.
        if (++presses > 2 && !has_asked_agent && Definition(guest->live_xml()).agent_is_connected()) {
            has_asked_agent = true;
            ask_agent_to_shut_down(connection, std::move(*guest));
        }
    }
}

StepReport report_stop(const std::string& domain, StopMode mode) {
    const bool is_forced = mode == StopMode::power_off;
    return {stop_action, std::nullopt, fmt::format("{} domain '{}'", is_forced ? "power off" : "shut down", domain),
            fmt::format("{} domain '{}'", is_forced ? "powered off" : "shut down", domain)};
}

/// Stops a running guest. The host's lock is not held, so that a slow shutdown delays no other command.
void stop_running_guest(const virt::Connection& connection, const virt::Domain& guest, StopMode mode, Duration limit) {
    const std::vector<PciAddress> functions = Definition(guest.live_xml()).host_addresses();
    if (mode == StopMode::shutdown) {
        shut_guest_down(connection, guest, limit);
    } else {
        shut_down_to_release_gpus(guest, functions);
        guest.destroy();
    }
    audit({stop_action, report_stop(guest.name(), mode).result, functions, guest.name()});
}

} // namespace

void refuse_halted_guest(const virt::Domain& domain) {
    if (const auto halted = check_halted(domain)) {
        throw Error(*halted, halted->code.exit);
    }
}

ChangeReport start_guest(const ChangeOptions& options, const std::string& domain) {
    return run_change(options, [&](Cleanup& cleanup) {
        Transaction change(options, cleanup, domain);
        return finish_start(change);
    });
}

ChangeReport stop_guest(const ChangeOptions& options, const std::string& domain, StopMode mode, Duration limit) {
    ChangeOptions connected = options;
    const virt::Connection connection =
        options.connection ? *options.connection : virt::Connection(options.sources.uri, virt::Access::read_write);
    connected.connection = connection;
    const virt::Domain guest = connection.find(domain);
    const bool was_running = guest.was_running();
    if (was_running && !options.is_dry_run()) {
        stop_running_guest(connection, guest, mode, limit);
    }
    ChangeReport report = run_change(connected, [&](Cleanup& cleanup) {
        Transaction change(connected, cleanup, std::nullopt);
        const std::vector<PciAddress> functions = change.without_reserved(functions_to_recover(change.world(), false));
        change.observe({.usage = functions});
        return change.finish(options.is_dry_run() ? plan_release_after_stop(change.world(), guest.uuid(), functions)
                                                  : plan_recover(change.world(), functions),
                             functions);
    });
    report.domain = guest.name();
    if (was_running) {
        report.changed = true;
        report.steps.insert(report.steps.begin(), report_stop(guest.name(), mode));
    }
    return with_loans_settled(std::move(report), options, guest.uuid());
}

} // namespace gpuvm
