#include "gpuvm/engine/share.hpp"

#include "engine/run_change.hpp"
#include "gpuvm/base/commands.hpp"
#include "gpuvm/engine/observe/daemon_checks.hpp"

namespace gpuvm {
namespace {

void observe_for_share(Transaction& change) {
    if (change.options().sources.host_file) {
        throw Error(codes::usage, "--host-file does not apply to a share",
                    "a host dump has neither the cards' free memory nor the share service",
                    "leave --host-file out; to change nothing, pass --dry-run");
    }
    change.observe(
        {.platform = true, .measurements = true, .host_cards = true, .share_service = true, .share_unit = true});
}

/// Returns the commands that take a guest from a new share to a verdict.
std::vector<std::string> commands_after_share(const DomainState& domain, bool is_running, bool needs_restart) {
    const std::string name = gpuvm_domain(domain.name, domain.uuid);
    std::vector<std::string> commands;
    if (needs_restart) {
        commands.push_back(gpuvm_command({"stop", name}));
    }
    if (needs_restart || !is_running) {
        commands.push_back(gpuvm_command({"start", name}));
    }
    commands.push_back(gpuvm_command({"prepare", name}));
    commands.push_back(gpuvm_command({"verify", name}));
    return commands;
}

ChangeReport finish_share(Transaction& change, const ShareOptions& options) {
    observe_for_share(change);
    const DomainState& domain = change.domain();
    SharePlan planned;
    const auto planner = [&] { return (planned = plan_share(change.world(), domain, options)).plan; };
    Plan plan = change.plan(planner);
    // An undo can raise a limit again, so the card stays reserved while this command waits for the guest to start.
    std::vector<PciAddress> cards = plan.gpus;
    if (const auto record = change.world().share_records->find(domain.uuid);
        record != change.world().share_records->end()) {
        cards.push_back(record->second.gpus.front());
    }
    change.reserve(cards);
    change.reserve_memory(plan, planner);
    if (options.start) {
        append(plan.findings, check_daemons_for_start(change.options().sources.uri, Definition(domain.stored_xml)));
    }
    ChangeReport report = change.finish(std::move(plan), {});
    report.share = planned.share;
    report.share_choice = planned.choice;
    if (!report.dry_run && (planned.is_new || report.pending_restart)) {
        report.next_commands = commands_after_share(domain, domain.live_xml || options.start, report.pending_restart);
    }
    return report;
}

} // namespace

ChangeReport share_gpu(const ChangeOptions& options, const std::string& domain, const ShareOptions& share_options) {
    return run_change(options, [&](Cleanup& cleanup) {
        Transaction change(options, cleanup, domain);
        return finish_share(change, share_options);
    });
}

ChangeReport preview_share(const ChangeOptions& options, const std::string& domain_xml,
                           const ShareOptions& share_options) {
    ChangeOptions preview = options;
    preview.dry_run = true;
    const Definition definition(domain_xml);
    const DomainState domain{definition.root().child("name").text(), definition.root().child("uuid").text(),
                             domain_xml};
    return run_change(preview, [&](Cleanup& cleanup) {
        Transaction change(preview, cleanup, std::nullopt);
        observe_for_share(change);
        const SharePlan planned = plan_share(change.world(), domain, share_options);
        ChangeReport report = change.finish(planned.plan, {});
        report.share = planned.share;
        report.share_choice = planned.choice;
        return report;
    });
}

} // namespace gpuvm
