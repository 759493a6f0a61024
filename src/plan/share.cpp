#include "gpuvm/plan/share.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/channel/layout.hpp"
#include "plan/checks/host_readiness.hpp"
#include "plan/checks/ownership.hpp"
#include "plan/layout/bar_demand.hpp"
#include "plan/layout/share_layout.hpp"
#include "plan/select/share_candidates.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// The start of a share's file has the guest's own header, the seats and the rings. The rest can be pinned.
constexpr std::uint64_t share_overhead_bytes =
    channel::window_offset + channel::first_pinned_chunk * channel::chunk_bytes;
constexpr std::uint64_t default_share_file_bytes = 2 * gibibyte;
/// A limit counts in chunks, and keeps a margin. Below two chunks, nothing at all could be allocated.
constexpr std::uint64_t least_share_bytes = 2 * channel::chunk_bytes;

/// Estimates the memory of one CUDA context, which is mostly a stack for each thread that the card can run at once. An
/// H200 has 16,896 cores, and a context on it takes about 520 MiB.
std::uint64_t estimate_context_bytes(const sharing::HostCard& card) {
    constexpr std::uint64_t bytes_per_core = std::uint64_t{32} << 10U;
    return card.cores ? std::min(*card.cores * bytes_per_core, card.usable_bytes / 8) : card.usable_bytes / 256;
}

/// Reports why the domain can have no share at all.
Findings check_domain_may_share(const World& world, const DomainState& domain, const Definition& definition) {
    const std::string message = fmt::format("domain '{}' cannot have a share", domain.name);
    if (world.is_session) {
        return {{codes::share_unfit, message, "a QEMU of qemu:///session may not open the share's file",
                 "define the domain in qemu:///system"}};
    }
    if (definition.is_windows()) {
        return {{codes::guest_unsupported, message, "shares work only in Linux guests",
                 "give the domain a whole GPU with gpuvm attach"}};
    }
    std::vector<std::string> detach{"detach", gpuvm_domain(domain.name, domain.uuid)};
    const Ownership ownership = read_ownership(definition);
    for (const PciAddress address : ownership.is_idle() ? definition.host_addresses() : std::vector<PciAddress>()) {
        if (const PciDevice* device = world.host.find(address); device != nullptr && device->is_nvidia_gpu()) {
            detach.push_back(address.str());
        }
    }
    if (!ownership.is_idle() || detach.size() > 2) {
        return {
            {codes::share_unfit, message,
             "it has passed-through GPUs or ports for them, and a guest's CUDA library serves either those or a share",
             "detach them; run: " + gpuvm_command(detach)}};
    }
    return {};
}

/// One run of `plan_share`.
class SharePlanner {
public:
    SharePlanner(const World& world, const DomainState& domain, const ShareOptions& options)
        : world_(world), domain_(domain), options_(options), definition_(domain.stored_xml),
          live_(domain.live_xml.value_or("<domain/>")), result_{empty_plan(world)}, plan_(result_.plan) {
        if (const auto found = world.share_records->find(domain.uuid); found != world.share_records->end()) {
            record_ = found->second;
        }
    }

    SharePlan run() {
        plan_.findings = check_domain_may_share(world_, domain_, definition_);
        const DomainShare share = requested_share();
        if (worst_error(plan_.findings) == nullptr) {
            result_.share = place(share);
        }
        if (result_.share) {
            plan_.gpus = {result_.share->gpu};
            check_size(*result_.share);
            check_running_guest(*result_.share);
            plan_service(share_record_of(domain_.name, domain_.uuid, *result_.share));
            plan_definition(*result_.share);
            plan_start();
        }
        return result_;
    }

private:
    /// Returns the share that the domain has, in its definition or else in its running guest.
    [[nodiscard]] std::optional<DomainShare> present_share() const {
        if (auto stored = read_share(definition_); stored || !record_) {
            return stored;
        }
        return DomainShare{record_->gpus.front(), record_->memory_bytes, record_->file_bytes};
    }

    /// Returns the sizes of the share. Its card is still to be set.
    [[nodiscard]] DomainShare requested_share() const {
        const std::optional<DomainShare> present = present_share();
        if (!present && !options_.memory_bytes) {
            throw Error(codes::usage,
                        fmt::format("domain '{}' has no share yet, so share needs --memory", domain_.name), "",
                        "say how much of the card's memory the guest may use, such as --memory 8G");
        }
        DomainShare share = present.value_or(DomainShare{});
        share.memory_bytes = options_.memory_bytes.value_or(share.memory_bytes);
        if (!present || options_.pinned_bytes) {
            share.file_bytes = share_file_bytes(options_.pinned_bytes);
        } else { // Somebody may have edited the metadata, and the service takes only a size that it can serve.
            share.file_bytes = share_file_bytes(share_pinned_bytes(share.file_bytes));
        }
        return share;
    }

    /// Returns the card that the user has named, or else the one that the domain has.
    [[nodiscard]] std::optional<PciAddress> fixed_card() const {
        if (!options_.gpu) {
            const std::optional<DomainShare> present = present_share();
            return present ? std::optional(present->gpu) : std::nullopt;
        }
        const auto* address = std::get_if<PciAddress>(&*options_.gpu);
        return address != nullptr && world_.host_card(*address) != nullptr
                   ? *address
                   : select_card(world_.host, *options_.gpu).gpu;
    }

    /// Returns the share with its card, or nothing after a refusal.
    std::optional<DomainShare> place(DomainShare share) {
        const std::optional<PciAddress> fixed = fixed_card();
        const GpuRequest& filter = options_.card;
        const bool has_filter = filter.model || filter.pool || filter.memory > 0 || !filter.features.empty();
        if (record_ && record_->gpus.front() == fixed && share.memory_bytes <= record_->memory_bytes && !has_filter) {
            share.gpu =
                record_->gpus.front(); // The domain has this much already, whatever has happened to the card since.
            return share;
        }
        if (fixed && world_.host.find(*fixed) != nullptr) {
            append(plan_.findings, check_card_is_available(*fixed));
            if (worst_error(plan_.findings) != nullptr) {
                return std::nullopt;
            }
        }
        std::vector<ShareCandidate> candidates;
        for (const PciAddress gpu : fixed ? std::vector{*fixed} : gpus_for_sharing(world_)) {
            auto& candidate = candidates.emplace_back(make_share_candidate(world_, gpu, filter, domain_.uuid));
            if (!fixed && candidate.obstacle.empty() && candidate.shares == 0 && is_awaited(gpu)) {
                candidate.obstacle = "reserved for a waiting job";
                candidate.is_taken = true;
            }
        }
        const ShareChoice& choice =
            result_.choice.emplace(choose_for_share(candidates, {share.memory_bytes, options_.task, filter.features}));
        if (choice.refusal) {
            plan_.findings.push_back(*choice.refusal);
            return std::nullopt;
        }
        plan_.reasons = fixed ? std::vector<std::string>() : choice.reasons();
        share.gpu = choice.gpu.value();
        return share;
    }

    [[nodiscard]] bool is_awaited(PciAddress gpu) const {
        return std::ranges::any_of(*world_.leases,
                                   [&](const Lease& lease) { return lease.alive && has(lease.awaited, gpu); });
    }

    /// These refusals name the owner or the quarantine, and the command that ends it.
    [[nodiscard]] Findings check_card_is_available(PciAddress gpu) const {
        Findings findings = check_claims(world_, {gpu}, ClaimFilter::all);
        std::erase_if(findings, [](const Finding& finding) { return finding.code == codes::gpu_shared; });
        for (Finding& finding : check_quarantine(world_, {gpu})) {
            finding.fix = "use another card; once this one is repaired, run: " +
                          gpuvm_command({"quarantine", "clear", gpu.str()});
            findings.push_back(finding);
        }
        return findings;
    }

    void check_size(const DomainShare& share) {
        const sharing::HostCard* card = world_.host_card(share.gpu);
        const std::uint64_t context = card != nullptr ? estimate_context_bytes(*card) : 0;
        const std::string size = format_bytes(share.memory_bytes);
        const std::string fix = fmt::format("pass at least --memory {}MiB",
                                            align_up(std::max(2 * context, least_share_bytes), mebibyte) / mebibyte);
        if (share.memory_bytes < least_share_bytes) {
            plan_.findings.push_back({codes::share_unfit, fmt::format("a share of {} is too small", size),
                                      "no program could allocate memory in it", fix});
        } else if (share.memory_bytes < 2 * context) {
            plan_.findings.push_back(as_warning(
                {codes::share_unfit, fmt::format("a share of {} may be too small for any program", size),
                 fmt::format(
                     "the limit also counts the CUDA context of each process, which takes roughly {} on this card",
                     format_bytes(context)),
                 fix}));
        }
    }

    /// A running guest's QEMU has mapped the share's file, and its processes may hold memory on the card.
    void check_running_guest(const DomainShare& share) {
        const bool is_in_use = record_ && names_own_share_file(live_);
        plan_.pending_restart = domain_.live_xml && !is_in_use;
        const std::string stop = gpuvm_command({"stop", gpuvm_domain(domain_.name, domain_.uuid)});
        if (is_in_use && (record_->gpus.front() != share.gpu || record_->file_bytes != share.file_bytes)) {
            plan_.findings.push_back({codes::restart_needed,
                                      fmt::format("domain '{}' is running with its share", domain_.name),
                                      "only the limit can change while the guest runs, and not the card or --pinned",
                                      "shut the guest down first; run: " + stop});
        } else if (!record_ && names_own_share_file(live_)) {
            plan_.findings.push_back(
                {codes::restart_needed,
                 fmt::format("domain '{}' still has the device of a share that has ended", domain_.name),
                 "a new share has a new file, which the running guest cannot see",
                 "shut the guest down first; run: " + stop});
        } else if (options_.start && plan_.pending_restart) {
            plan_.findings.push_back(
                {codes::restart_needed, fmt::format("domain '{}' is running without a share", domain_.name),
                 "a guest gets a new share only when it starts",
                 "leave out --start to store the share for its next start, or shut the guest down first; run: " +
                     stop});
        }
        if (const sharing::ShareStatus* status = served_status(); status != nullptr && record_ &&
                                                                  share.memory_bytes < record_->memory_bytes &&
                                                                  status->used_bytes > share.memory_bytes) {
            plan_.findings.push_back({codes::gpu_busy,
                                      fmt::format("domain '{}' uses more than the new limit", domain_.name),
                                      fmt::format("its processes hold {} of the card, and the service would end them",
                                                  format_bytes(status->used_bytes)),
                                      "end those processes in the guest, or pass --wait DURATION to wait for them"});
        }
    }

    [[nodiscard]] const sharing::ShareStatus* served_status() const {
        const std::optional<sharing::ServiceStatus>& service = *world_.share_service;
        return service && service->contains(domain_.uuid) ? &service->at(domain_.uuid) : nullptr;
    }

    void plan_service(const sharing::ShareRecord& record) {
        if (record != record_) {
            plan_.steps.emplace_back(step::WriteShare{record, record_});
        }
        plan_unit();
        const sharing::ShareStatus* status = served_status();
        if (record != record_ || status == nullptr || !status->fault.empty()) {
            plan_.steps.emplace_back(step::AwaitShare{record});
        }
    }

    void plan_unit() {
        const bool is_running = world_.share_service->has_value();
        const ShareUnit unit = *world_.share_unit;
        const std::string not_installed = fmt::format("systemd has no {}", sharing::service_unit);
        if (unit == ShareUnit::no_systemd || unit == ShareUnit::not_installed) {
            if (!is_running) {
                plan_.findings.push_back(
                    {codes::share_service_down, "the share service is not running, and gpuvm cannot start it",
                     unit == ShareUnit::not_installed
                         ? not_installed
                         : "the host does not run systemd, or the state folder is not the one that the unit watches",
                     "install gpuvm's package, or let root run gpuvm-share serve with the same --state-dir as gpuvm"});
            } else if (unit == ShareUnit::not_installed) {
                plan_.findings.push_back(
                    as_warning({codes::not_persistent, "the share will not be served after a reboot", not_installed,
                                "install gpuvm's package, and run the command again"}));
            }
            return;
        }
        if (unit == ShareUnit::enabled && is_running) {
            return;
        }
        plan_.steps.emplace_back(step::EnableShareService{!is_running});
        if (!world_.is_root) {
            plan_.findings.push_back(
                {codes::needs_root, "only root can enable and start the share service", "",
                 fmt::format("run the command as root, or let root enable the service once; for that, run: sudo "
                             "systemctl enable --now {}",
                             sharing::service_unit)});
        }
    }

    void plan_definition(const DomainShare& share) {
        const bool keeps_device =
            read_share(definition_) && has_share_device(definition_, share) && share_devices(definition_).size() == 1;
        result_.is_new = !names_own_share_file(definition_);
        plan_.edit.share = ShareEdit{share};
        if (!keeps_device) {
            if (const auto file = find_foreign_share_file(definition_)) {
                plan_.reasons.push_back("the definition no longer names " + *file +
                                        ", which is another domain's share");
            }
            const LayoutChanges layout = plan_share_layout(world_, definition_, share);
            plan_.edit.share->domain_settings = layout.domain_settings;
            plan_.depends_on_versions = layout.depends_on_versions;
            plan_.reasons.insert(plan_.reasons.end(), layout.reasons.begin(), layout.reasons.end());
            append(plan_.findings, layout.findings);
        }
        if (apply_edit(definition_, plan_.edit)) {
            plan_.steps.emplace_back(
                step::Define{step::Define::Purpose::attach, domain_.name, {}, plan_.edit, domain_.stored_xml});
            if (!keeps_device || !domain_.persistent) { // A saved state does not depend on the limit.
                append(plan_.findings, check_editable(domain_));
            }
        }
    }

    void plan_start() {
        if (options_.start && !domain_.live_xml) {
            append(plan_.findings, check_host_can_start(world_.host, definition_, {StartTime::now, world_.is_session}));
            plan_.steps.emplace_back(step::Start{domain_.name});
        } else {
            append(plan_.findings,
                   check_share_file_fits(world_.host, definition_,
                                         domain_.live_xml ? StartTime::after_shutdown : StartTime::later));
        }
    }

    const World& world_;
    const DomainState& domain_;
    const ShareOptions& options_;
    /// The stored definition, which `plan_definition` changes as the plan would.
    Definition definition_;
    /// The definition of the running guest. It is empty if the domain is stopped.
    Definition live_;
    std::optional<sharing::ShareRecord> record_;
    SharePlan result_;
    Plan& plan_;
};

} // namespace

std::uint64_t share_file_bytes(std::optional<std::uint64_t> pinned_bytes) {
    if (!pinned_bytes) {
        return default_share_file_bytes;
    }
    if (const std::uint64_t most = share_pinned_bytes(channel::max_window_bytes); *pinned_bytes > most) {
        throw Error(codes::usage, fmt::format("--pinned: {} is too much", format_bytes(*pinned_bytes)), "",
                    fmt::format("pass at most --pinned {}GiB", most / gibibyte));
    }
    return std::max(align_up(share_overhead_bytes + *pinned_bytes, sharing::file_alignment), sharing::min_file_bytes);
}

std::uint64_t share_pinned_bytes(std::uint64_t file_bytes) {
    return file_bytes - std::min(file_bytes, share_overhead_bytes);
}

sharing::ShareRecord share_record_of(const std::string& domain, const std::string& uuid, const DomainShare& share) {
    return {uuid, domain, {share.gpu}, share.memory_bytes, share.file_bytes};
}

SharePlan plan_share(const World& world, const DomainState& domain, const ShareOptions& options) {
    return SharePlanner(world, domain, options).run();
}

} // namespace gpuvm
