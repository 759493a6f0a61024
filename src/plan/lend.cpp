// The planners of a share whose guest runs on another host. This host has only the share's record.

#include "gpuvm/base/commands.hpp"
#include "plan/share_terms.hpp"

#include <fmt/core.h>

namespace gpuvm {

SharePlan plan_lend(const World& world, const sharing::ShareRecord& wanted, const ShareOptions& options) {
    SharePlan planned{empty_plan(world)};
    if (const auto other = world.share_records->find(wanted.uuid);
        other != world.share_records->end() && other->second.lent_to != wanted.lent_to) {
        const std::string name = sharer_name(other->second);
        planned.plan.findings.push_back({codes::share_unfit,
                                         fmt::format("domain '{}' cannot have a share", sharer_name(wanted)),
                                         fmt::format("its UUID is that of '{}', which has one", name),
                                         "give the domain another UUID, or end that share; to end it, run: " +
                                             gpuvm_command({"detach", gpuvm_domain(name, wanted.uuid)})});
        return planned;
    }
    if (sharing::ShareRecord record = wanted; place_share(world, options, record, planned)) {
        planned.share = share_in(record);
        plan_share_record(world, record, ApplyTime::live, planned.plan);
    }
    return planned;
}

Plan plan_end_lending(const World& world, const sharing::ShareRecord& record, ApplyTime when) {
    Plan plan = empty_plan(world);
    plan.gpus = record.gpus;
    const std::optional<sharing::ServiceStatus>& service = *world.share_service;
    if (when != ApplyTime::live && service && service->contains(record.uuid) &&
        service->at(record.uuid).processes > 0) {
        plan.findings.push_back(
            {codes::gpu_busy, fmt::format("domain '{}' is using its share", sharer_name(record)), "",
             "wait until its CUDA programs have ended, or end them with the share; for that, run: " +
                 gpuvm_command({"detach", gpuvm_domain(sharer_name(record), record.uuid), "--live"})});
    }
    plan.steps.emplace_back(step::RemoveShare{record, true});
    return plan;
}

} // namespace gpuvm
