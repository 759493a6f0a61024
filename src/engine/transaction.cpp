#include "gpuvm/engine/transaction.hpp"

#include "engine/execute.hpp"
#include "engine/observe/boot_checks.hpp"
#include "engine/queue/leftovers.hpp"
#include "engine/recovery.hpp"
#include "engine/steps/driver_moves.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/base/diff.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/engine/queue/reclaim.hpp"
#include "gpuvm/engine/store/card_records.hpp"
#include "gpuvm/engine/store/leases.hpp"

#include <algorithm>
#include <future>

namespace gpuvm {

Transaction::Transaction(const ChangeOptions& options, std::optional<Plan>& settled,
                         const std::optional<std::string>& domain_name, const Selectors* selectors)
    : options_(options), report_{.dry_run = options.is_dry_run()}, connection_(options.connection) {
    virt::require_local(options_.sources.uri);
    if (!report_.dry_run) {
        lock_.emplace();
    }
    if (auto plan = settle_interrupted_work(); plan || report_.dry_run) {
        settled = std::move(plan);
    }
    as_settled_ = report_.dry_run ? settled : std::nullopt;
    reclaim_ended_jobs(settled);
    world_.host = observe_devices(options_.sources);
    observe(domain_name, selectors);
    if (settled) {
        report_.steps = settled->steps;
        report_.findings = settled->findings;
        report_.changed = !settled->steps.empty() || std::ranges::any_of(settled->findings, [](const Finding& one) {
            return one.code == codes::work_settled;
        });
    }
}

void Transaction::assume_groundwork() {
    if (as_settled_) {
        world_.bindings = as_settled_->bindings;
        world_.boot_rules = as_settled_->boot_rules;
    }
    for (const Lease& lease : as_reclaimed_) {
        world_.forget_job(lease);
    }
    assume_jobs_have_let_go();
}

/// The QEMU of a killed job still holds its cards.
void Transaction::assume_jobs_have_let_go() {
    for (const Lease& lease : as_reclaimed_) {
        for (auto& [address, device] : world_.host.devices) {
            if (device.on_vfio() && has(lease.functions, address)) {
                device.usage.holders.emplace();
            }
        }
    }
}

const virt::Connection& Transaction::connect() {
    return connection_ ? *connection_ : connection_.emplace(options_.sources.uri, virt::Access::read_write);
}

void Transaction::reclaim_ended_jobs(std::optional<Plan>& settled) {
    const Sources& sources = options_.sources;
    const Leases leases = sources.host_file || !sources.state_dir ? Leases() : load_leases(*sources.state_dir);
    if (lock_ && sources.state_dir) {
        remove_recorded_leftovers(*sources.state_dir);
    }
    if (std::ranges::all_of(leases, &Lease::alive)) {
        return;
    }
    const Reclaimed done = reclaim_jobs(sources, leases, connect(), report_.dry_run);
    as_reclaimed_ = report_.dry_run ? done.leases : Leases();
    if (!settled && done.steps.empty() && done.findings.empty()) {
        return;
    }
    Plan& all = settled ? *settled : settled.emplace();
    all.steps.insert(all.steps.end(), done.steps.begin(), done.steps.end());
    append_new(all.findings, done.findings);
}

std::optional<Plan> Transaction::settle_interrupted_work() {
    const Sources& sources = options_.sources;
    if (sources.host_file || !sources.state_dir) {
        return std::nullopt;
    }
    const LockState other = lock_ ? LockState() : look_at_lock();
    if (other.stuck) {
        throw Error(*other.stuck, Exit::not_rolled_back);
    }
    if (other.held) {
        return std::nullopt; // A journal would be that of a command that is still running.
    }
    const auto journal = load_journal(*sources.state_dir);
    if (!journal) {
        return std::nullopt;
    }
    return recover_journal(*journal, sources, connect(), lock_);
}

void Transaction::observe(const std::optional<std::string>& domain_name, const Selectors* selectors) {
    const Sources& sources = options_.sources;
    if (selectors != nullptr) {
        selection_ = select(world_.host, *selectors);
    }
    // The pass over the processes takes as long as everything else together, so it runs beside it, on a copy.
    const std::vector<PciAddress> functions = selection_.functions();
    auto inspected = std::async(std::launch::async, [&, host = world_.host]() mutable {
        observe_usage(sources, host, functions, usage_);
        return host;
    });
    if (sources.use_libvirt || domain_name) {
        if (domain_name) {
            domain_.emplace(connect().find(*domain_name));
            domain_state_ = observe_domain(*domain_, virt::Access::read_write);
            report_.domain = domain_state_.name;
        }
        world_.claims = observe_claims(connect());
        world_.is_session = connect().is_to_session_daemon();
    }
    observe_records(sources, world_);
    observe_models(sources, world_.host);
    const auto stored = domain_ ? std::optional(Definition(domain_state_.stored_xml)) : std::nullopt;
    const auto present = stored ? stored->host_addresses() : std::vector<PciAddress>();
    if (selectors != nullptr && !present.empty()) {
        selection_ = select(world_.host, *selectors, present); // They may complete a board.
    }
    if (selectors != nullptr || domain_) {
        observe_platform(sources, world_.host);
        // Cliques are worked out anew for the cards that are there already.
        const bool has_cliques = stored && read_ownership(*stored).layout_options.p2p;
        observe_condition(sources, world_.host,
                          selection_.together_with(has_cliques ? present : std::vector<PciAddress>()));
    }
    if (domain_) {
        observe_layout(sources, world_.host, selection_.together_with(present));
    }
    const Host used = inspected.get();
    for (const PciAddress address : functions) {
        world_.host.devices.at(address).usage = used.at(address).usage;
    }
    if (selection_.functions() != functions) {
        inspect(selection_.switches);
    }
    assume_groundwork();
}

Plan Transaction::plan(const std::function<Plan()>& planner) {
    Plan first = planner();
    if (!connection_ || (!first.depends_on_versions && !first.depends_on_pins)) {
        return first;
    }
    world_.hypervisor = observe_hypervisor(*connection_);
    if (domain_ && !first.edit.live_slots.empty()) {
        domain_state_.resident = domain_->resident_memory();
    }
    if (first.depends_on_pins) {
        world_.pinned_cpus = observe_pins(*connection_, domain_state_.name);
    }
    return planner();
}

/// From the definition without its passwords, since this is for showing.
std::string Transaction::diff_of(const Edit& edit) const {
    Definition definition(domain_.value().stored_xml_without_secrets());
    const std::string before = definition.str();
    apply_edit(definition, edit);
    return unified_diff(before, definition.str());
}

void Transaction::inspect(const std::vector<PciAddress>& functions) {
    observe_usage(options_.sources, world_.host, functions, usage_);
    assume_jobs_have_let_go();
}

void Transaction::examine(const std::vector<PciAddress>& functions) {
    if (!domain_) {
        observe_platform(options_.sources, world_.host);
        observe_layout(options_.sources, world_.host, {});
    }
    observe_condition(options_.sources, world_.host, functions);
    inspect(functions);
}

void Transaction::recall_measurements() {
    if (options_.sources.state_dir) {
        world_.measurements = load_measurements(*options_.sources.state_dir);
    }
}

ChangeReport Transaction::finish(Plan plan, const std::vector<PciAddress>& handled) {
    apply_force(plan.findings, options_.forced);
    refuse_on_errors(plan.findings);
    const bool concerns_boot = std::any_of(handled.begin(), handled.end(), [&](PciAddress address) {
        return world_.boot_rules.contains(address) || plan.boot_rules.contains(address);
    });
    if (concerns_boot && world_.is_root && options_.sources.state_dir && !options_.sources.host_file) {
        append(plan.findings,
               check_boot(plan.boot_rules, plan.bindings, {*options_.sources.state_dir, !report_.dry_run}));
    }
    if (std::any_of(plan.steps.begin(), plan.steps.end(),
                    [](const Step& step) { return step.action == Action::define; })) {
        report_.diff = report_.dry_run ? std::optional(diff_of(plan.edit)) : std::nullopt;
    }
    carry_out(plan);
    report_.reasons = plan.reasons;
    report_.gpus = plan.gpus;
    report_.pending_restart = plan.pending_restart;
    report_.pending_reboot = plan.pending_reboot;
    append(report_.findings, plan.findings);
    give_back_pending(handled);
    report_.host = std::move(world_.host);
    return std::move(report_);
}

void Transaction::carry_out(const Plan& plan) {
    if (lock_ && connection_ && options_.sources.state_dir) {
        const Target target{*lock_,
                            *connection_,
                            usage_,
                            *options_.sources.state_dir,
                            domain_ ? &*domain_ : nullptr,
                            domain_ ? &domain_state_ : nullptr,
                            options_.wait};
        append(report_.findings, execute(plan, world_, target));
        for (const Step& step : plan.steps) {
            if (step.action == Action::bind || step.action == Action::release) {
                world_.host.devices.at(step.device.value()).driver = current_driver(*step.device);
            }
        }
    }
    report_.changed = report_.changed || !plan.steps.empty() || plan.bindings != world_.bindings;
    report_.steps.insert(report_.steps.end(), plan.steps.begin(), plan.steps.end());
    world_.bindings = plan.bindings;
    world_.boot_rules = plan.boot_rules;
}

/// A change of its own, so that trouble with some other card cannot undo what the user asked for.
void Transaction::give_back_pending(const std::vector<PciAddress>& handled) {
    std::vector<PciAddress> pending = functions_to_recover(world_, false);
    std::erase_if(pending, [&](PciAddress one) { return has(handled, one); });
    if (pending.empty()) {
        return;
    }
    try {
        if (connection_ && !report_.dry_run) {
            world_.claims = observe_claims(*connection_);
            world_.leases = load_leases(options_.sources.state_dir.value());
            world_.claim_leased_cards();
        }
        inspect(pending);
        carry_out(plan_recover(world_, pending));
    } catch (const Error& error) {
        report_.findings.push_back(as_warning(error.finding()));
    }
}

} // namespace gpuvm
