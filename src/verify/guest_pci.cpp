#include "verify/guest_pci.hpp"

#include "verify/diagnosis/hidden_gpus.hpp"
#include "verify/diagnosis/missing_gpus.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

using protocol::GuestDevice;

bool same_kind(const PciIdentity& a, const PciIdentity& b) {
    return a.id == b.id && a.pci_class == b.pci_class;
}

PciRoute route_of(const GuestDevice& device) {
    std::vector<PciAddress> path = device.bridges;
    path.push_back(device.identity.address);
    PciRoute route{path.front().bus, {}};
    for (const PciAddress hop : path) {
        route.hops.emplace_back(hop.slot, hop.function);
    }
    return route;
}

/// Removes and returns the first device with the same ID and class. With a `route`, only the device at that path
/// matches.
std::optional<GuestDevice> take_match(std::vector<GuestDevice>& unmatched, const PciIdentity& required,
                                      const std::optional<PciRoute>& route = std::nullopt) {
    const auto found = std::find_if(unmatched.begin(), unmatched.end(), [&](const GuestDevice& one) {
        return same_kind(one.identity, required) && (!route || route_of(one) == *route);
    });
    if (found == unmatched.end()) {
        return std::nullopt;
    }
    GuestDevice device = std::move(*found);
    unmatched.erase(found);
    return device;
}

Finding missing_from_guest(const std::string& what) {
    return {codes::gpu_missing, "the guest lacks " + what,
            "the device is attached to the domain, but the guest's PCI bus does not show it",
            "look for the cause in the guest's kernel log, and in the domain's log in /var/log/libvirt/qemu"};
}

void check_driver(const GuestFacts& facts, const GuestDevice& found, CheckResult& check) {
    if (found.driver) {
        put(check.metrics, metric::driver, *found.driver);
    }
    if (found.identity.is_nvidia_gpu() && !facts.cuda.sees(found.identity.address)) {
        if (const auto finding = diagnose_binding(facts, found, check.gpu.str())) {
            check.fail(*finding);
        }
    }
}

void check_card(const GuestFacts& facts, const AttachedGpu& given, const GuestDevice& found,
                std::vector<GuestDevice>& unmatched, CheckResult& check) {
    const PciDevice& gpu = given.gpu;
    check.gpu.guest = found.identity.address;
    check.metrics = {metric::id.with(gpu.id.str()),
                     metric::functions.with(static_cast<std::int64_t>(given.functions.size() + 1)),
                     metric::bars.with(static_cast<std::int64_t>(gpu.bars.size()))};
    for (const Bar& bar : gpu.bars) {
        const auto is_there = [&](const Bar& seen) { return seen.index == bar.index && seen.assigned; };
        if (bar.assigned && std::none_of(found.bars.begin(), found.bars.end(), is_there)) {
            check.fail(unassigned_bar(facts, check.gpu.str(), bar));
        }
    }
    for (const PciIdentity& function : given.functions) {
        if (!take_match(unmatched, function)) {
            check.fail(missing_from_guest(
                fmt::format("function {} ({}) of {}", function.address.function, function.id.str(), gpu.label())));
        }
    }
}

} // namespace

std::vector<CheckResult> check_attached_gpus(const Expectation& expectation, const GuestFacts& facts) {
    std::vector<GuestDevice> unmatched = facts.system.pci;
    std::vector<std::optional<GuestDevice>> routed;
    for (const AttachedGpu& given : expectation) {
        routed.push_back(given.route ? take_match(unmatched, given.gpu, given.route) : std::nullopt);
    }
    std::vector<CheckResult> checks;
    for (const AttachedGpu& given : expectation) {
        // GPUs that are not where the definition put them can be told apart only by their PCI ID and class.
        std::size_t same_model_count = 0;
        for (std::size_t other = 0; other < expectation.size(); ++other) {
            const bool is_placed = routed[other] || expectation[other].awaits_restart;
            same_model_count += !is_placed && same_kind(expectation[other].gpu, given.gpu) ? 1U : 0U;
        }
        const std::optional<GuestDevice>& placed = routed[checks.size()];
        const bool is_known = placed || given.awaits_restart || same_model_count == 1;
        CheckResult& check = checks.emplace_back(CheckResult{name_of(protocol::Check::guest_pci)});
        check.gpu.host = is_known ? std::optional(given.gpu.address) : std::nullopt;
        if (given.awaits_restart) {
            check.fail({codes::gpu_missing, "the guest lacks " + given.gpu.label(),
                        "the GPU was attached after the domain started",
                        "shut the domain down, and start it again; a reboot from inside the guest is not enough"});
        } else if (const auto found = placed ? placed : take_match(unmatched, given.gpu)) {
            check_card(facts, given, *found, unmatched, check);
            check_driver(facts, *found, check);
        } else {
            const std::string model = given.gpu.model.value_or(given.gpu.id.str());
            check.fail(missing_from_guest(is_known ? given.gpu.label() : "one of its " + model + " cards"));
        }
    }
    return checks;
}

std::vector<CheckResult> check_local_gpus(const GuestFacts& facts) {
    const std::string_view name = name_of(protocol::Check::guest_pci);
    std::vector<CheckResult> checks;
    for (const GuestDevice& gpu : gpus_expected_in_cuda(facts)) {
        CheckResult& check = checks.emplace_back(CheckResult{name, {gpu.identity.address}});
        check.metrics = {metric::id.with(gpu.identity.id.str()),
                         metric::bars.with(static_cast<std::int64_t>(gpu.bars.size()))};
        check_driver(facts, gpu, check);
    }
    if (checks.empty()) {
        checks.push_back(
            {.name = name, .skipped = "the PCI bus shows no NVIDIA GPU that the tested machine itself can use"});
    }
    return checks;
}

} // namespace gpuvm
