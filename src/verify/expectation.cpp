#include "gpuvm/verify/expectation.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/verify/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

bool same_kind(const PciIdentity& a, const PciIdentity& b) {
    return a.id == b.id && a.pci_class == b.pci_class;
}

/// Guest addresses say nothing of host addresses, so a device is matched by its kind, and each match is used once.
std::optional<protocol::GuestDevice> take_match(std::vector<protocol::GuestDevice>& unmatched,
                                                const PciIdentity& wanted) {
    const auto found = std::find_if(unmatched.begin(), unmatched.end(),
                                    [&](const protocol::GuestDevice& one) { return same_kind(one.identity, wanted); });
    if (found == unmatched.end()) {
        return std::nullopt;
    }
    protocol::GuestDevice device = std::move(*found);
    unmatched.erase(found);
    return device;
}

Finding absent(const std::string& what) {
    return {codes::gpu_missing, "the guest lacks " + what,
            "the domain was given it, and the guest's PCI bus does not show it",
            "see the guest's dmesg, and the domain's log in /var/log/libvirt/qemu"};
}

CheckResult check_one(const GivenGpu& given, bool has_twin, std::vector<protocol::GuestDevice>& unmatched) {
    const PciDevice& gpu = given.gpu;
    CheckResult check{guest_pci_check};
    if (given.awaits_restart || !has_twin) {
        check.host_gpu = gpu.address;
    }
    if (given.awaits_restart) {
        check.failure = {codes::gpu_missing, "the guest lacks " + gpu.label(),
                         "it was attached after the domain started",
                         "shut the domain down, and start it again; a reboot from inside is not enough"};
        return check;
    }
    const auto found = take_match(unmatched, gpu);
    if (!found) {
        check.failure = absent(has_twin ? "one of its " + gpu.model.value_or(gpu.id.str()) + " cards" : gpu.label());
        return check;
    }
    check.gpu = found->identity.address;
    check.metrics = {{"id", gpu.id.str()},
                     {"functions", static_cast<std::int64_t>(given.functions.size() + 1)},
                     {"bars", static_cast<std::int64_t>(gpu.bars.size())}};
    for (const PciIdentity& function : given.functions) {
        if (!take_match(unmatched, function)) {
            check.failure = absent(
                fmt::format("function {} ({}) of {}", function.address.function, function.id.str(), gpu.label()));
        }
    }
    for (const Bar& bar : gpu.bars) {
        const auto is_there = [&](const Bar& seen) { return seen.index == bar.index && seen.assigned; };
        if (bar.assigned && std::none_of(found->bars.begin(), found->bars.end(), is_there)) {
            check.failure = unassigned_bar(found->identity.address, bar);
        }
    }
    return check;
}

} // namespace

Expectation expect(const Host& host, const Definition& live, const Definition& stored) {
    std::map<PciAddress, bool> running; // by host address
    for (const Definition* definition : {&stored, &live}) {
        for (const Hostdev& hostdev : definition->hostdevs()) {
            if (!hostdev.hidden && host.find(hostdev.source) != nullptr) {
                running[hostdev.source] = definition == &live;
            }
        }
    }
    Expectation expectation;
    for (const auto& [address, is_live] : running) {
        const PciDevice& device = host.at(address);
        const auto card = host.card_with(address);
        if (card ? card->gpu == address : device.pci_class.is_display()) {
            expectation.push_back({device, {}, !is_live});
        } else if (card && is_live && !expectation.empty() && expectation.back().gpu.address == card->gpu) {
            expectation.back().functions.push_back(device);
        }
    }
    return expectation;
}

Duration time_to_map(const Expectation& expectation) {
    constexpr std::uint64_t unit = std::uint64_t{128} << 30U;
    constexpr std::uint64_t most_units = 1024;
    std::uint64_t units = 0;
    for (const GivenGpu& given : expectation) {
        for (const Bar& bar : given.gpu.bars) {
            units = std::min(most_units, units + bar.size / unit);
        }
    }
    return static_cast<int>(units) * std::chrono::seconds(30);
}

std::vector<CheckResult> check_guest_pci(const Expectation& expectation, const protocol::System& guest) {
    std::vector<protocol::GuestDevice> unmatched = guest.pci;
    std::vector<CheckResult> checks;
    for (const GivenGpu& given : expectation) {
        const auto twins = std::count_if(expectation.begin(), expectation.end(), [&](const GivenGpu& other) {
            return !other.awaits_restart && same_kind(other.gpu, given.gpu);
        });
        checks.push_back(check_one(given, twins > 1, unmatched));
    }
    return checks;
}

} // namespace gpuvm
