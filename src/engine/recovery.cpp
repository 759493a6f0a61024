#include "engine/recovery.hpp"

#include "engine/steps/boot_rules.hpp"
#include "engine/steps/driver_moves.hpp"
#include "engine/steps/steps.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/read.hpp"
#include "gpuvm/virt/daemon.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

constexpr Duration quiet_period = 500ms;

std::vector<PciAddress> devices_in(const Journal& journal) {
    std::set<PciAddress> devices;
    for (const Step& step : journal.steps) {
        if (step.device) {
            devices.insert(*step.device);
        }
    }
    return {devices.begin(), devices.end()};
}

std::string purpose_of(const Journal& journal) {
    const auto define = std::find_if(journal.steps.begin(), journal.steps.end(),
                                     [](const Step& step) { return step.action == Action::define; });
    return define != journal.steps.end() ? "it was to " + define->description
                                         : "it was to move " + join(devices_in(journal));
}

/// Empty if the domain has gone.
std::optional<std::string> definition_for(const Journal& journal, const virt::Connection& connection) {
    if (!journal.target) {
        return std::nullopt;
    }
    if (const auto domain = connection.find_by_uuid(journal.target->uuid)) {
        return domain->stored_xml_without_secrets();
    }
    // That URI is never opened: others than root can write a journal, and a URI can name a program to run.
    if (journal.target->connection != connection.uri()) {
        Finding finding = unsettled(journal);
        const std::string& uri = journal.target->connection;
        const bool is_plain = uri.starts_with("test:///") || uri == "qemu:///system" || uri == "qemu:///session" ||
                              (uri.starts_with("qemu:///embed?root=") && uri.find_first_of("&;") == std::string::npos);
        finding.fix = is_plain ? "run: gpuvm recover --connect " + shell_quote(uri)
                               : "run 'gpuvm recover' with the --connect that the interrupted command had";
        throw Error(finding, Exit::not_rolled_back);
    }
    return std::nullopt;
}

/// A killed command's deputy keeps the lock until libvirt has answered. If it was killed too, as with its whole cgroup,
/// the call may still be running, and only the daemon's threads tell. Where they cannot be seen, two things help:
/// reading `driver_override` blocks while the kernel binds or unbinds the device, and nothing may change for a while.
void wait_for_quiet(const Journal& journal, const virt::Connection& connection) {
    ChangeInProgress::begin_step("wait for an interrupted command's last call to libvirt", StepTimeout::limited);
    const auto look = [&] {
        std::string seen = definition_for(journal, connection).value_or("");
        seen += std::to_string(connection.running_domains());
        for (const PciAddress address : devices_in(journal)) {
            seen += sysfs::text(device_folder(address) / "driver_override").value_or("");
            seen += current_driver(address).value_or("none");
        }
        return seen;
    };
    constexpr Duration interval = 100ms;
    std::string last = look(); // After that round trip, the daemon has also read what was sent before it.
    if (connection.is_to_system_daemon()) {
        virt::wait_for_calls_in_progress();
    }
    for (Duration quiet{}; quiet < quiet_period;) {
        pause_for(interval);
        const std::string now = look();
        quiet = now == last ? quiet + interval : Duration();
        last = now;
    }
}

/// Forwards only. A step that fails leaves its devices release pending, so that one bad card blocks no later command.
void carry_out(RecoveryPlan& settlement, const World& world, const Journal& journal, const Target& target) {
    Plan& plan = settlement.plan;
    World pending = world;
    pending.bindings = settlement.fallback;
    StepRunner runner(plan, pending, target);
    std::size_t done = 0;
    try {
        for (; done < plan.steps.size(); ++done) {
            const Step& step = plan.steps[done];
            runner.perform(step);
            audit({name_of(step.action), step.description, step.device});
        }
        if (world.is_root) {
            remove_partial_rules();
            for (const Step& step : journal.steps) {
                if (step.device && step.action == Action::bind && !settlement.finishes) {
                    clear_stray_override(*step.device);
                }
            }
        }
    } catch (const Error& error) {
        plan.findings.push_back(as_warning(error.finding()));
        plan.bindings = settlement.fallback;
        plan.steps.resize(done);
    }
    append(plan.findings, runner.warnings());
    try {
        remove_state_drafts(target.state_dir);
        if (plan.bindings != world.bindings) {
            store_bindings(target.state_dir, plan.bindings);
        }
        remove_journal(target.state_dir);
    } catch (const Error& error) {
        throw Error({codes::work_interrupted, "interrupted work is settled on the host, but not in gpuvm's record",
                     error.what(), error.finding().fix + ", then run 'gpuvm recover'"},
                    Exit::not_rolled_back);
    }
}

} // namespace

Finding unsettled(const Journal& journal) {
    return {codes::work_interrupted, "an earlier command did not finish", purpose_of(journal), "run 'gpuvm recover'"};
}

Plan recover_journal(const Journal& journal, const Sources& sources, const virt::Connection& connection,
                     const std::optional<HostLock>& lock) {
    std::optional<ChangeInProgress> in_progress;
    if (lock) {
        in_progress.emplace([&](bool stuck) { lock->mark_stuck(stuck); });
        wait_for_quiet(journal, connection);
    }
    World world{observe_host(sources), observe_claims(connection)};
    observe_records(sources, world);
    UsageReader usage;
    observe_usage(sources, world.host, devices_in(journal), usage);

    RecoveryPlan settlement = plan_recovery(world, journal, definition_for(journal, connection));
    if (lock) {
        carry_out(settlement, world, journal, {*lock, connection, usage, sources.state_dir.value()});
    }
    const bool was_live = std::any_of(journal.steps.begin(), journal.steps.end(), [](const Step& step) {
        return step.action == Action::plug || step.action == Action::unplug;
    });
    settlement.plan.findings.push_back(as_warning(
        {codes::work_settled,
         fmt::format("an interrupted command {} {}{}", lock ? "has been" : "would be",
                     settlement.finishes ? "finished" : "undone", was_live ? ", but not in the running guest" : ""),
         purpose_of(journal), settlement.finishes && !was_live ? "none needed" : "repeat it, if it is still wanted"}));
    return settlement.plan;
}

} // namespace gpuvm
