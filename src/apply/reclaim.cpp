#include "gpuvm/apply/reclaim.hpp"

#include "gpuvm/apply/leases.hpp"
#include "gpuvm/apply/state.hpp"
#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/virt/daemon.hpp"
#include "gpuvm/virt/storage.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace gpuvm {
namespace {

std::optional<virt::Domain> domain_of(const virt::Connection& connection, const JobId& id) {
    auto domain = connection.find_by_uuid(id.uuid());
    return domain && domain->name() == id.name() ? std::move(domain) : std::nullopt;
}

/// It is in /tmp, so no link is followed. Another user's stays, with a key that opens nothing any more.
void remove_key_folder(const JobId& id) {
    const Fd folder = Fd::open(id.folder(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (folder) {
        for (const std::string& name : list_folder(id.folder())) {
            unlinkat(folder.get(), name.c_str(), 0);
        }
        rmdir(id.folder().c_str());
    }
}

/// A domain that is being kept may be stopped early, with virsh.
bool has_ended(const Lease& lease, const virt::Connection& connection) {
    if (lease.alive) {
        return false;
    }
    const auto domain = domain_of(connection, lease.id);
    if (!domain && !lease.functions.empty() && lease.connection != connection.uri()) {
        // That URI is never opened or shown as a command: a URI can name a program to run.
        throw Error(codes::cleanup_failed, lease.id.name() + " has ended, and still has its cards",
                    "it ran on another connection", "run 'gpuvm recover' with the --connect that the job had");
    }
    return !lease.kept_until || *lease.kept_until <= current_time() || !domain || !domain->was_running();
}

void reclaim(const Path& state_dir, const Lease& lease, const virt::Connection& connection) {
    if (!lease.functions.empty()) {
        log::progress("reclaim {}", lease.id.name());
        if (!lease.kept_until && connection.is_to_system_daemon()) {
            virt::wait_for_calls_in_progress(); // Its last one may still be making a volume or the domain.
        }
        dismantle(connection, lease);
        give_up_cards(state_dir, lease);
        audit({name_of(Action::reclaim), "reclaim " + lease.id.name(), {}, lease.id.name()});
    }
    remove_lease(state_dir, lease.id);
}

} // namespace

void dismantle(const virt::Connection& connection, const Lease& lease) {
    if (const auto domain = domain_of(connection, lease.id)) {
        domain->discard();
        audit({"discard", "remove domain " + domain->name(), {}, domain->name()});
    }
    if (lease.storage_pool) {
        if (const auto pool = virt::StoragePool::named(connection, *lease.storage_pool)) {
            pool->remove_volumes(lease.id.name());
        }
    }
    remove_key_folder(lease.id);
}

void give_up_cards(const Path& state_dir, const Lease& lease) {
    const Bindings before = load_bindings(state_dir);
    Bindings after = before;
    give_up(after, lease.functions);
    if (after != before) {
        store_bindings(state_dir, after);
    }
}

Reclaimed reclaim_jobs(const Path& state_dir, const Leases& leases, const virt::Connection& connection, bool dry_run) {
    Reclaimed done;
    for (const Lease& lease : leases) {
        try {
            if (!has_ended(lease, connection)) {
                continue;
            }
            if (!dry_run) {
                reclaim(state_dir, lease, connection);
            }
            done.leases.push_back(lease);
            if (!lease.functions.empty()) {
                done.steps.push_back(
                    {Action::reclaim, {}, "remove the domain, volumes, key and lease of " + lease.id.name()});
            }
        } catch (const Error& error) {
            done.findings.push_back(as_warning(error.finding()));
        }
    }
    return done;
}

} // namespace gpuvm
