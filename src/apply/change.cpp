#include "gpuvm/apply/change.hpp"

#include "gpuvm/apply/transaction.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/watchdog.hpp"
#include "gpuvm/plan/guard.hpp"

namespace gpuvm {
namespace {

/// Repeats a command for as long as --wait allows, if all that stops it is something busy. It holds no lock meanwhile.
ChangeReport when_free(const ChangeOptions& options, const std::function<ChangeReport()>& attempt) {
    const auto end = Clock::now() + options.wait;
    std::optional<Error> busy;
    while (true) {
        try {
            if (busy) {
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
            }
            busy = error;
        }
    }
}

using Settled = std::optional<Plan>;

/// A command that fails may have settled interrupted work first, and says so.
ChangeReport run(const ChangeOptions& options, const std::function<ChangeReport(Settled&)>& attempt) {
    Settled settled;
    try {
        return when_free(options, [&] { return attempt(settled); });
    } catch (const Error& error) {
        if (!settled) {
            throw;
        }
        Findings findings = settled->findings;
        append(findings, error.findings().empty() ? Findings{error.finding()} : error.findings());
        throw Error(error.finding(), error.exit(), findings);
    }
}

} // namespace

ChangeReport attach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                    const AttachOptions& attach_options) {
    return run(options, [&](Settled& settled) {
        Transaction change(options, settled, domain, &selectors);
        const std::vector<PciAddress> functions = change.selection().functions();
        if (attach_options.start) {
            auto others = functions_taken_at_start(change.world().host, Definition(change.domain().stored_xml));
            std::erase_if(others, [&](PciAddress address) { return has(functions, address); });
            change.inspect(others);
        }
        return change.finish(change.plan([&] {
            return plan_attach(change.world(), change.domain(), change.selection(), attach_options);
        }),
                             functions);
    });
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
