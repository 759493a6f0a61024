// The commands on a share whose guest runs on another host.

#include "engine/borrow.hpp"
#include "engine/control/share_unit.hpp"
#include "engine/run_change.hpp"
#include "engine/share_change.hpp"
#include "engine/store/share_records.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/engine/share.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace gpuvm {
namespace {

/// A `lend` goes on after its borrower has given up, and may be waiting for a card. This lock makes the borrower's undo
/// wait for it. Only root can lend, and only root can open the lock.
Fd lock_lending(const ChangeOptions& options, const std::string& uuid) {
    const bool needs_lock = !options.dry_run && options.sources.state_dir && geteuid() == 0;
    return needs_lock ? lock_loan(*options.sources.state_dir, "lent-" + uuid) : Fd();
}

} // namespace

ChangeReport lend_cards(const ChangeOptions& options, const sharing::ShareRecord& wanted,
                        const ShareOptions& share_options) {
    if (options.sources.state_dir && !is_watched_by_share_unit(*options.sources.state_dir)) {
        throw Error(codes::share_unfit, "this host cannot lend its GPUs",
                    "its state folder is not /var/lib/gpuvm, where a borrower's connection looks for the share",
                    "take state_dir out of this host's configuration, or borrow from another host");
    }
    const Fd lock = lock_lending(options, wanted.uuid);
    return run_change(options, [&](Cleanup& cleanup) {
        Transaction change(options, cleanup, std::nullopt);
        observe_for_share(change, true);
        if (const auto twin = change.connection().find_by_uuid(wanted.uuid)) {
            throw Error(codes::share_unfit, fmt::format("domain '{}' cannot have a share", sharer_name(wanted)),
                        fmt::format("domain '{}' of this host has the same UUID", twin->name()),
                        "if that is the same domain, leave --from out; otherwise give one of them another UUID");
        }
        SharePlan planned = plan_lend(change.world(), wanted, share_options);
        append(planned.plan.findings, check_mps_is_installed(planned.plan));
        reserve_share_cards(change, planned.plan, wanted.uuid);
        ChangeReport report = change.finish(planned.plan, {});
        report.share = planned.share;
        report.share_choice = planned.choice;
        return report;
    });
}

ChangeReport end_lending(const ChangeOptions& options, const std::string& uuid, const std::string& borrower,
                         ApplyTime when) {
    const Fd lock = lock_lending(options, uuid);
    return run_change(options, [&](Cleanup& cleanup) {
        Transaction change(options, cleanup, std::nullopt);
        change.observe({.share_service = true});
        const World& world = change.world();
        const auto record = world.share_records->find(uuid);
        const bool is_lent = record != world.share_records->end() && record->second.lent_to == borrower;
        const Plan plan = is_lent ? plan_end_lending(world, record->second, when) : empty_plan(world);
        change.reserve(plan.gpus);
        return change.finish(plan, {});
    });
}

std::optional<sharing::ShareRecord> find_lent_share(const Sources& sources, const std::string& name) {
    if (!sources.state_dir || sources.host_file || (!contains(name, "@") && !sharing::is_domain_uuid(name))) {
        return std::nullopt;
    }
    ShareRecords records = load_share_records(*sources.state_dir);
    std::erase_if(records, [&](const auto& entry) {
        return entry.second.lent_to.empty() || (entry.first != name && sharer_name(entry.second) != name);
    });
    if (records.empty()) {
        return std::nullopt;
    }
    for (const virt::Domain& domain : virt::Connection(sources.uri, virt::Access::read_only).domains()) {
        if (domain.name() == name || domain.uuid() == name) {
            return std::nullopt;
        }
    }
    if (records.size() > 1) {
        std::vector<std::string> uuids;
        for (const auto& [uuid, record] : records) {
            uuids.push_back(uuid);
        }
        throw Error(codes::usage, fmt::format("several shares are lent to '{}'", name), "",
                    "name the one to end by its UUID: " + join(uuids));
    }
    return records.begin()->second;
}

} // namespace gpuvm
