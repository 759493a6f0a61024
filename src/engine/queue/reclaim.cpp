#include "gpuvm/engine/queue/reclaim.hpp"

#include "engine/queue/job_volumes.hpp"
#include "engine/queue/leftovers.hpp"
#include "engine/queue/power_off.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/engine/quarantine.hpp"
#include "gpuvm/engine/store/leases.hpp"
#include "gpuvm/virt/daemon.hpp"

namespace gpuvm {
namespace {

/// The warning, if somebody has renamed the job's guest.
std::optional<Finding> adoption_of(const std::optional<virt::Domain>& guest, const JobId& id) {
    if (!guest || guest->name() == id.name()) {
        return std::nullopt;
    }
    const std::string name = shell_quote(guest->name());
    return as_warning(
        {codes::guest_adopted, fmt::format("{} is now domain '{}', and stays", id.name(), guest->name()),
         fmt::format("it keeps its disks, its cards, and its key in {}", id.folder().string()),
         fmt::format("when you are done, run 'gpuvm detach {0}' and 'virsh undefine {0}', and remove its volumes",
                     name)});
}

/// A domain that is being kept may be stopped early, with virsh.
bool has_ended(const Lease& lease, const virt::Connection& connection) {
    if (lease.alive) {
        return false;
    }
    const auto guest = connection.find_by_uuid(lease.id.uuid());
    if (!guest && !lease.functions.empty() && lease.connection != connection.uri()) {
        // That URI is never opened or shown as a command: a URI can name a program to run.
        throw Error(codes::cleanup_failed, lease.id.name() + " has ended, and still has its cards",
                    "it ran on another connection", "run 'gpuvm recover' with the --connect that the job had");
    }
    return !lease.kept_until || *lease.kept_until <= current_time() || !guest || !guest->was_running() ||
           adoption_of(guest, lease.id);
}

JobRemoval reclaim(const Sources& sources, const Lease& lease, const virt::Connection& connection) {
    JobRemoval done;
    if (!lease.functions.empty()) {
        log::progress("reclaim {}", lease.id.name());
        if (!lease.kept_until && connection.is_to_system_daemon()) {
            virt::wait_for_calls_in_progress(); // Its last one may still be making a volume or the domain.
        }
        done = remove_job(sources, connection, lease);
        if (!done.is_adopted) {
            give_up_cards(sources.state_dir.value(), lease);
        }
        audit({name_of(Action::reclaim), "reclaim " + lease.id.name(), {}, lease.id.name()});
    }
    remove_lease(sources.state_dir.value(), lease.id);
    return done;
}

JobRemoval foresee(const Lease& lease, const virt::Connection& connection) {
    const auto adoption = adoption_of(connection.find_by_uuid(lease.id.uuid()), lease.id);
    return adoption ? JobRemoval{.is_adopted = true, .findings = {*adoption}} : JobRemoval();
}

} // namespace

JobRemoval remove_job(const Sources& sources, const virt::Connection& connection, const Lease& lease) {
    const auto guest = connection.find_by_uuid(lease.id.uuid());
    if (const auto adoption = adoption_of(guest, lease.id)) {
        return {.is_adopted = true, .findings = {*adoption}};
    }
    if (guest && guest->was_running()) {
        let_drivers_go(*guest, lease);
        guest->destroy();
    }
    JobRemoval done{.quarantined = quarantine_dead_cards(sources, lease)};
    std::ranges::transform(done.quarantined, std::back_inserter(done.findings), warning_of);
    // The definition goes after the volumes, since only it knows the layers of snapshots.
    append(done.findings, remove_job_volumes(connection, lease, guest));
    if (guest) {
        guest->undefine();
        audit({"discard", "remove domain " + guest->name(), {}, guest->name()});
    }
    remove_leftovers(sources.state_dir.value(), lease.id);
    return done;
}

void give_up_cards(const Path& state_dir, const Lease& lease) {
    const Bindings before = load_bindings(state_dir);
    Bindings after = before;
    give_up(after, lease.functions);
    if (after != before) {
        store_bindings(state_dir, after);
    }
}

Reclaimed reclaim_jobs(const Sources& sources, const Leases& leases, const virt::Connection& connection, bool dry_run) {
    Reclaimed all;
    for (const Lease& lease : leases) {
        try {
            if (!has_ended(lease, connection)) {
                continue;
            }
            const JobRemoval done = dry_run ? foresee(lease, connection) : reclaim(sources, lease, connection);
            append(all.findings, done.findings);
            if (done.is_adopted) {
                all.steps.push_back({Action::reclaim, {}, "remove the lease of " + lease.id.name()});
                continue;
            }
            all.leases.push_back(lease);
            if (!lease.functions.empty()) {
                all.steps.push_back(
                    {Action::reclaim, {}, "remove the domain, volumes, key and lease of " + lease.id.name()});
            }
        } catch (const Error& error) {
            all.findings.push_back(as_warning(error.finding()));
        }
    }
    return all;
}

} // namespace gpuvm
