#include "gpuvm/base/text.hpp"
#include "gpuvm/nvidia/xids.hpp"
#include "verify/health/health.hpp"

#include <fmt/core.h>

#include <algorithm>

// Judges the Xid errors, which are the numbered faults that NVIDIA's driver logs for a GPU.
namespace gpuvm {
namespace {

using nvidia::XidKind;

/// Xid errors, by their numbers.
using Xids = std::map<std::int64_t, nvidia::Xid>;

std::vector<nvidia::LoggedXid> xids_logged_for_gpu(const protocol::KernelMessages& log, PciAddress gpu) {
    std::vector<nvidia::LoggedXid> xids = nvidia::parse_xids(log.value_or(protocol::Names()));
    std::erase_if(xids,
                  [&](const nvidia::LoggedXid& one) { return !protocol::same_gpu(one.gpu, gpu.with_function(0)); });
    return xids;
}

/// Adds an Xid error. Of two reports with the same number, the more severe one is kept.
void add_xid(Xids& xids, const nvidia::Xid& xid) {
    if (nvidia::Xid& known = xids.try_emplace(xid.number, xid).first->second; xid.kind > known.kind) {
        known = xid;
    }
}

protocol::Numbers numbers_of(const Xids& xids) {
    protocol::Numbers numbers;
    for (const auto& [number, xid] : xids) {
        numbers.push_back(number);
    }
    return numbers;
}

/// Returns one finding for the Xid errors of the kinds from `least` to `most`, with the fix of the most severe. Returns
/// nothing if there are none.
std::optional<Finding> describe_xids(const Xids& xids, XidKind least, XidKind most, const std::string& message) {
    std::vector<std::string> causes;
    const nvidia::Xid* most_severe = nullptr;
    for (const auto& [number, xid] : xids) {
        if (xid.kind >= least && xid.kind <= most) {
            causes.push_back(fmt::format("Xid {}: {}", number, xid.meaning));
            most_severe = most_severe == nullptr || xid.kind > most_severe->kind ? &xid : most_severe;
        }
    }
    if (most_severe == nullptr) {
        return std::nullopt;
    }
    return Finding{codes::xid_error, message, join(causes, "; "), std::string(most_severe->fix)};
}

/// Whether a program other than the probe may have run on the card.
bool may_be_shared(const GuestFacts& facts, const protocol::CudaDevice& device) {
    return facts.management.why_in_use(device) || facts.management.of(device.address).has_graphics ||
           facts.management.is_under_mig(device);
}

} // namespace

void judge_xids(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device) {
    Xids before;
    // The log does not show a reset. The only signs of one are a new load of the module, and the end of a recovery
    // action.
    bool has_recovered = false;
    const std::vector<nvidia::LoggedXid> earlier = xids_logged_for_gpu(facts.system.kernel_log, device.address);
    for (auto logged = earlier.rbegin(); logged != earlier.rend(); ++logged) { // NOLINT(modernize-loop-convert)
        nvidia::Xid xid = nvidia::classify_logged_xid(*logged);
        has_recovered = has_recovered || logged->before_last_load || nvidia::is_recovery_notice(*logged);
        if (has_recovered && (xid.kind == XidKind::remap_pending || xid.kind == XidKind::lasting_fault)) {
            xid.kind = xid.kind == XidKind::remap_pending ? XidKind::notice : XidKind::fault;
        }
        add_xid(before, xid);
    }
    Xids during;
    for (const nvidia::LoggedXid& logged : xids_logged_for_gpu(facts.log_during_checks, device.address)) {
        add_xid(during, nvidia::classify_logged_xid(logged));
    }
    for (const std::int64_t number : protocol::value(check.metrics, metric::xids)) {
        during.try_emplace(number, nvidia::look_up_xid(number));
    }
    if (facts.system.kernel_log) {
        put(check.metrics, metric::xids_before, numbers_of(before));
    }
    if (facts.log_during_checks) {
        put(check.metrics, metric::xids, numbers_of(during));
    }

    const auto message = [&](const char* when) {
        return fmt::format("the driver reported errors of {} {}", check.gpu.str(), when);
    };
    const auto take = [&](const std::optional<Finding>& finding, bool fails) {
        if (finding) {
            fails ? check.fail(*finding) : check.warn(*finding);
        }
    };
    const auto fault = describe_xids(during, XidKind::fault, XidKind::permanent_fault, message("during this run"));
    take(fault, true);
    take(describe_xids(before, XidKind::permanent_fault, XidKind::permanent_fault, message("before this run")), true);
    if (auto lasting =
            describe_xids(before, XidKind::lasting_fault, XidKind::lasting_fault, message("before this run"))) {
        lasting->fix += "; the kernel's log does not show a GPU reset, so after a reset also reboot or reload the "
                        "nvidia module, or this error is reported again";
        check.fail(*lasting);
    }
    take(describe_xids(before, XidKind::fault, XidKind::fault, message("before this run")), false);
    if (!fault) {
        // The checks do not cause the Xid errors that programs can cause. So if no other program used the card, the
        // card is at fault.
        const bool is_shared = may_be_shared(facts, device);
        take(describe_xids(during, XidKind::program, XidKind::program,
                           message(is_shared ? "that another process may have caused" : "during this run")),
             !is_shared);
    }
    during.merge(before);
    auto pending = describe_xids(during, XidKind::remap_pending, XidKind::remap_pending,
                                 check.gpu.str() + " has found bad memory, which it will replace at its next reset");
    if (pending && std::ranges::count(check.warnings, codes::remap_pending, &Finding::code) == 0) {
        pending->code = codes::remap_pending;
        check.warn(*pending);
    }
}

} // namespace gpuvm
