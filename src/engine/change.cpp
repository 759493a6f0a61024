#include "gpuvm/engine/change.hpp"

#include "engine/store/state.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/engine/queue/queue_entry.hpp"
#include "gpuvm/engine/queue/reclaim.hpp"
#include "gpuvm/plan/guard.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Repeats a command for as long as --wait allows, if all that stops it is something busy. It holds no lock meanwhile.
/// A command that chooses its cards waits as that `applicant`.
ChangeReport when_free(const ChangeOptions& options, const std::function<ChangeReport()>& attempt,
                       QueueEntry* applicant) {
    // A dump never changes, and may be one that can be read only once.
    const auto end = Clock::now() + (options.sources.host_file ? Duration() : options.wait);
    std::optional<Error> busy;
    while (true) {
        try {
            if (busy && applicant != nullptr && busy->finding().code == codes::none_free) {
                applicant->wait_for_turn(end);
            } else if (busy) {
                pause_for(std::min<Duration>(std::chrono::seconds(1), std::chrono::ceil<Duration>(end - Clock::now())));
            }
            return attempt();
        } catch (const Error& error) {
            const Finding& finding = error.finding();
            if (busy && finding.code == codes::timeout && error.exit() == Exit::unreachable) {
                throw Error(*busy);
            }
            // A holder that came in the middle of the change counts too, once that is undone.
            if (finding.code.exit != Exit::busy || finding.code == codes::lock_busy || Clock::now() >= end) {
                throw;
            }
            if (!busy || busy->finding() != finding) {
                log::progress("waiting: {}", error.what());
                log::start_timer(std::chrono::ceil<Duration>(end - Clock::now()));
            }
            busy = error;
        }
    }
}

using Settled = std::optional<Plan>;

/// A command that fails may have settled interrupted work first, and says so.
ChangeReport run(const ChangeOptions& options, const std::function<ChangeReport(Settled&)>& attempt,
                 QueueEntry* applicant = nullptr) {
    Settled settled;
    try {
        return when_free(
            options, [&] { return attempt(settled); }, applicant);
    } catch (const Error& error) {
        if (!settled) {
            throw;
        }
        Findings findings = settled->findings;
        append(findings, error.all_findings());
        throw Error(error.finding(), error.exit(), findings);
    }
}

ChangeReport finish_attach(Transaction& change, const AttachOptions& options) {
    const std::vector<PciAddress> functions = change.selection().functions();
    if (options.start) {
        auto others = functions_taken_at_start(change.world().host, Definition(change.domain().stored_xml));
        std::erase_if(others, [&](PciAddress address) { return has(functions, address); });
        change.inspect(others);
    }
    return change.finish(
        change.plan([&] { return plan_attach(change.world(), change.domain(), change.selection(), options); }),
        functions);
}

} // namespace

ChangeReport attach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                    const AttachOptions& attach_options) {
    return run(options, [&](Settled& settled) {
        Transaction change(options, settled, domain, &selectors);
        return finish_attach(change, attach_options);
    });
}

ChangeReport attach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                    const AttachOptions& attach_options, const GpuRequest& wanted) {
    QueueEntry applicant(options, wanted, domain);
    const auto attempt = [&](Settled& settled) {
        Transaction change(options, settled, domain, &selectors);
        const Choice choice = applicant.choose(
            change, change.selection().together_with(Definition(change.domain().stored_xml).host_addresses()));
        Selectors chosen = selectors;
        chosen.gpus.assign(choice.gpus.begin(), choice.gpus.end());
        change.reselect(chosen);
        AttachOptions completed = attach_options;
        completed.guest.layout_options.p2p =
            completed.guest.layout_options.p2p || wants_cliques(wanted, change.selection());
        ChangeReport report = finish_attach(change, completed);
        report.reasons.insert(report.reasons.begin(), choice.reasons.begin(), choice.reasons.end());
        return report;
    };
    return run(options, attempt, &applicant);
}

ChangeReport acquire_cards(const ChangeOptions& options, QueueEntry& job) {
    const auto attempt = [&](Settled& settled) {
        Transaction change(options, settled, std::nullopt);
        const Choice choice = job.choose(change, {});
        const Selection selection = select(change.world().host, {{choice.gpus.begin(), choice.gpus.end()}});
        if (!options.is_dry_run()) {
            job.hold(selection);
        }
        Plan plan = empty_plan(change.world());
        plan.gpus = selection.gpus();
        plan.reasons = choice.reasons;
        return change.finish(plan, selection.functions());
    };
    return run(options, attempt, &job);
}

ChangeReport release_cards(const ChangeOptions& options, QueueEntry& job, bool requeues) {
    {
        const HostLock lock;
        Lease lease = job.lease().get();
        give_up_cards(options.sources.state_dir.value(), lease);
        // Until it has chosen again, the cards that it had are left to it, and not to those who came later.
        lease.awaited = std::exchange(lease.functions, {});
        lease.storage_pool.reset();
        lease.volumes.clear();
        if (requeues) {
            job.lease().store(lease);
        } else {
            remove_lease(options.sources.state_dir.value(), lease.id);
        }
    }
    const bool has_work = std::ranges::any_of(load_bindings(options.sources.state_dir.value()),
                                              [](const auto& entry) { return entry.second.release_pending; });
    return has_work ? recover(options, false) : ChangeReport{};
}

ChangeReport detach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors, When when) {
    return run(options, [&](Settled& settled) {
        Transaction change(options, settled, domain);
        const std::vector<PciAddress> functions = functions_to_detach(change.world(), change.domain(), selectors, when);
        change.inspect(functions);
        return change.finish(change.plan([&] { return plan_detach(change.world(), change.domain(), selectors, when); }),
                             functions);
    });
}

ChangeReport bind(const ChangeOptions& options, const Selectors& selectors, BindTime time) {
    return run(options, [&](Settled& settled) {
        Transaction change(options, settled, std::nullopt, &selectors);
        return change.finish(plan_bind(change.world(), change.selection(), time), change.selection().functions());
    });
}

ChangeReport unbind(const ChangeOptions& options, const Selectors& selectors) {
    return run(options, [&](Settled& settled) {
        Transaction change(options, settled, std::nullopt, &selectors);
        return change.finish(plan_unbind(change.world(), change.selection()), change.selection().functions());
    });
}

ChangeReport recover(const ChangeOptions& options, bool prune) {
    return run(options, [&](Settled& settled) {
        Transaction change(options, settled, std::nullopt);
        const std::vector<PciAddress> functions = functions_to_recover(change.world(), prune);
        change.inspect(functions);
        return change.finish(plan_recover(change.world(), functions), functions);
    });
}

} // namespace gpuvm
