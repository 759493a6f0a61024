#include "gpuvm/apply/change.hpp"

#include "gpuvm/apply/driver_moves.hpp"
#include "gpuvm/apply/execute.hpp"
#include "gpuvm/apply/lock.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/host/read.hpp"
#include "gpuvm/plan/checks.hpp"

#include <unistd.h>

#include <algorithm>
#include <future>

namespace gpuvm {
namespace {

/// Picks the functions whose usage a plan needs.
using Concerned = std::function<std::vector<PciAddress>(const Host&)>;

Concerned functions_of(const Selectors& selectors) {
    return [&](const Host& host) { return select(host, selectors).functions(); };
}

/// One changing command, under the lock.
class Change {
public:
    Change(const ChangeOptions& options, const std::optional<std::string>& domain_name, const Concerned& concerned = {})
        : options_(options), report_{.dry_run = options.dry_run || options.sources.host_file.has_value()} {
        const Sources& sources = options_.sources;
        virt::require_local(sources.uri);
        if (!report_.dry_run) {
            lock_.emplace();
        }
        // The pass over the processes takes as long as everything else together, so it runs beside it, on a copy.
        world_.host = observe_devices(sources);
        const std::vector<PciAddress> functions = concerned ? concerned(world_.host) : std::vector<PciAddress>();
        auto inspected = std::async(std::launch::async, [&, host = world_.host]() mutable {
            observe_usage(sources, host, functions, usage_);
            return host;
        });
        if (sources.use_libvirt || domain_name) {
            connection_.emplace(sources.uri, virt::Access::read_write);
            if (domain_name) {
                domain_.emplace(connection_->find(*domain_name));
                domain_state_ = observe_domain(*domain_);
                report_.domain = domain_state_.name;
            }
            world_.claims = observe_claims(*connection_);
        }
        world_.bindings = observe_bindings(sources);
        world_.is_root = geteuid() == 0 || sources.host_file;
        name_models(world_.host);
        const Host used = inspected.get();
        for (const PciAddress address : functions) {
            world_.host.devices.at(address).usage = used.at(address).usage;
        }
    }

    [[nodiscard]] const World& world() const { return world_; }
    [[nodiscard]] const DomainState& domain() const { return domain_state_; }
    void inspect(const std::vector<PciAddress>& functions) {
        observe_usage(options_.sources, world_.host, functions, usage_);
    }

    /// `handled` are the functions that the plan has dealt with.
    ChangeReport finish(Plan plan, const std::vector<PciAddress>& handled) {
        apply_force(plan.findings, options_.forced);
        refuse_on_errors(plan.findings);
        carry_out(plan);
        report_.gpus = plan.gpus;
        report_.pending_restart = plan.pending_restart;
        append(report_.findings, plan.findings);
        give_back_pending(handled);
        report_.host = std::move(world_.host);
        return std::move(report_);
    }

private:
    void carry_out(const Plan& plan) {
        if (!report_.dry_run && connection_ && options_.sources.state_dir) {
            append(report_.findings,
                   execute(plan, world_,
                           {*connection_, usage_, domain_ ? &*domain_ : nullptr, *options_.sources.state_dir}));
            for (const Step& step : plan.steps) {
                if (step.device) {
                    world_.host.devices.at(*step.device).driver = current_driver(*step.device);
                }
            }
        }
        report_.changed = report_.changed || !plan.steps.empty() || plan.bindings != world_.bindings;
        report_.steps.insert(report_.steps.end(), plan.steps.begin(), plan.steps.end());
        world_.bindings = plan.bindings;
    }

    /// A change of its own, so that trouble with some other card cannot undo what the user asked for.
    void give_back_pending(const std::vector<PciAddress>& handled) {
        std::vector<PciAddress> pending = functions_to_recover(world_.bindings, false);
        std::erase_if(pending, [&](PciAddress one) { return has(handled, one); });
        if (pending.empty()) {
            return;
        }
        try {
            if (connection_ && !report_.dry_run) {
                world_.claims = observe_claims(*connection_);
            }
            inspect(pending);
            carry_out(plan_recover(world_, pending));
        } catch (const Error& error) {
            report_.findings.push_back(as_warning(error.finding()));
        }
    }

    const ChangeOptions& options_;
    ChangeReport report_;
    std::optional<HostLock> lock_;
    std::optional<virt::Connection> connection_;
    std::optional<virt::Domain> domain_;
    DomainState domain_state_;
    UsageReader usage_;
    World world_;
};

} // namespace

ChangeReport attach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                    AttachOptions attach_options) {
    Change change(options, domain, functions_of(selectors));
    const Selection selection = select(change.world().host, selectors);
    if (attach_options.start) {
        change.inspect(functions_taken_at_start(change.world().host, change.domain(), selection));
    }
    return change.finish(plan_attach(change.world(), change.domain(), selection, attach_options),
                         selection.functions());
}

ChangeReport detach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors) {
    Change change(options, domain);
    const std::vector<PciAddress> functions = functions_to_detach(change.world().host, change.domain(), selectors);
    change.inspect(functions);
    return change.finish(plan_detach(change.world(), change.domain(), selectors), functions);
}

ChangeReport bind(const ChangeOptions& options, const Selectors& selectors) {
    Change change(options, std::nullopt, functions_of(selectors));
    const Selection selection = select(change.world().host, selectors);
    return change.finish(plan_bind(change.world(), selection), selection.functions());
}

ChangeReport unbind(const ChangeOptions& options, const Selectors& selectors) {
    Change change(options, std::nullopt, functions_of(selectors));
    const Selection selection = select(change.world().host, selectors);
    return change.finish(plan_unbind(change.world(), selection), selection.functions());
}

ChangeReport recover(const ChangeOptions& options, bool prune) {
    Change change(options, std::nullopt);
    const std::vector<PciAddress> functions = functions_to_recover(change.world().bindings, prune);
    change.inspect(functions);
    return change.finish(plan_recover(change.world(), functions), functions);
}

} // namespace gpuvm
