#include "job/records/failed_checks.hpp"

#include "gpuvm/base/ranges.hpp"

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

using protocol::Check;

/// Returns whether a check's result is about the card. A result that names no GPU is about every card.
bool concerns(const CheckResult& check, PciAddress card) {
    return !check.gpu || check.gpu.host == card || check.peer.host == card;
}

std::optional<PciAddress> other_card(const CheckResult& check, PciAddress card) {
    return check.peer.host == card ? check.gpu.host : check.peer.host;
}

bool is_partitioned(const Verdict& verdict, PciAddress card) {
    return std::ranges::any_of(verdict.cards, [&](const NvmlCard& one) { return one.name.host == card && one.mig; }) ||
           std::ranges::any_of(verdict.gpus,
                               [&](const TestedGpu& one) { return one.name.host == card && one.device.is_instance(); });
}

/// Returns the metric that showed a failure, if another guest or driver may lack it. Only a pass that has this metric
/// clears the failure.
std::optional<std::string> evidence_metric(const CheckResult& check) {
    constexpr std::array<std::pair<Code, protocol::MetricInfo>, 11> metrics{
        {{codes::ecc_error, metric::ecc_uncorrected},
         {codes::remap_failed, metric::remap_failed},
         {codes::memory_worn, metric::retired_pages},
         {codes::memory_worn, metric::sram_threshold_exceeded},
         {codes::memory_worn, metric::remapped_rows},
         {codes::inforom_corrupt, metric::inforom_valid},
         {codes::reset_needed, metric::recovery_action},
         {codes::nvlink_down, metric::nvlinks},
         {codes::gpu_hot, metric::temperature_c},
         {codes::gpu_throttled, metric::throttling},
         {codes::link_degraded, metric::link_width}}};
    // The latency is the last metric before the part of the check that needs a second process.
    if (check.is(Check::p2p) && has_metric(check.metrics, metric::latency_us) &&
        !has_metric(check.metrics, metric::ipc)) {
        return metric::ipc.name;
    }
    for (const auto& [code, metric] : metrics) {
        if (code == check.failure.value().code && has_metric(check.metrics, metric)) {
            return metric.name;
        }
    }
    return std::nullopt;
}

/// Returns whether the card has passed the check that it failed earlier. A pass that skipped a part does not count.
bool has_passed(const Verdict& verdict, PciAddress card, const FailedCheck& failure) {
    const auto is_whole = [&](const CheckResult& check) {
        const bool has_metric =
            !failure.metric ||
            (check.metrics.contains(*failure.metric) &&
             !protocol::value(check.metrics, metric::Text(failure.metric->c_str())).starts_with("skipped"));
        return has_metric && std::ranges::count(check.warnings, codes::unchecked, &Finding::code) == 0;
    };
    return std::ranges::any_of(verdict.checks, [&](const CheckResult& check) {
        return check.name == failure.check && concerns(check, card) && other_card(check, card) == failure.peer &&
               check.status() == Status::pass && is_whole(check);
    });
}

} // namespace

std::vector<FailedCheck> failed_checks(const Verdict& verdict, PciAddress card) {
    std::vector<FailedCheck> failures;
    for (const CheckResult& check : verdict.checks) {
        // An unmet requirement, or a check that another process kept from running, says nothing about the card.
        if (!check.failure || !protocol::check_named(check.name) || !concerns(check, card) ||
            check.failure->code == codes::gpu_in_use) {
            continue;
        }
        // A check of two cards that failed because of one card's own fault is not held against the pair.
        if (check.is_between_gpus() && check.explained_by &&
            !verdict.checks.at(*check.explained_by).is_between_gpus()) {
            continue;
        }
        const FailedCheck failure{std::string(check.name), other_card(check, card),
                                  std::string(check.failure->code.name), is_partitioned(verdict, card),
                                  evidence_metric(check)};
        if (!has(failures, failure)) {
            failures.push_back(failure);
        }
    }
    return failures;
}

bool is_cleared(const FailedCheck& failure, const Verdict& verdict, const Host& host, PciAddress card) {
    if (failure.peer && host.find(*failure.peer) == nullptr) {
        return true;
    }
    if (is_partitioned(verdict, card) && !failure.under_mig) {
        return false;
    }
    if (failure.check.empty()) {
        return has_passed(verdict, card, {std::string(name_of(Check::memory))}) &&
               has_passed(verdict, card, {std::string(name_of(Check::compute))});
    }
    return has_passed(verdict, card, failure);
}

} // namespace gpuvm
