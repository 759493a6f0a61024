#include "gpuvm/plan/share_doctor.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/plan/share.hpp"
#include "plan/checks/ownership.hpp"
#include "plan/select/share_candidates.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

std::string shares_do_not_work(PciAddress gpu) {
    return fmt::format("the shares of {} do not work", gpu.str());
}

std::string end_all_shares_command(const World& world, PciAddress gpu) {
    std::vector<std::string> commands;
    for (const Sharer& sharer : world.claims->sharers(gpu)) {
        commands.push_back(command_to_end_share(sharer));
    }
    return join(commands, " && ");
}

Findings check_shared_card_has_driver(const World& world, PciAddress gpu) {
    const bool has_asked_nvml = world.host_cards.is_known();
    const PciDevice* device = world.host.find(gpu);
    // In a container or under a hypervisor, NVML can have a card that sysfs does not show.
    if (has_asked_nvml ? world.host_card(gpu) != nullptr : device != nullptr && device->driver == "nvidia") {
        return {};
    }
    Finding finding{codes::share_unusable, shares_do_not_work(gpu), "", ""};
    if (device == nullptr || !device->is_nvidia_gpu()) {
        finding.cause = "the host has no NVIDIA GPU at that address any more";
        finding.fix = "put the card back, or end its shares and share another card; to end them, run: " +
                      end_all_shares_command(world, gpu);
    } else if (device->on_vfio()) {
        finding.cause = "the card is on VFIO, and not on NVIDIA's driver";
        finding.fix = "give the card back to the host; run as root: " + gpuvm_command({"unbind", gpu.str()});
    } else if (device->driver != "nvidia") {
        finding.cause = fmt::format("the card is on {}, and not on NVIDIA's",
                                    device->driver ? "the driver " + *device->driver : "no driver");
        finding.fix = device->driver ? "install NVIDIA's driver 550 or later on the host, and reboot"
                                     : "load NVIDIA's driver, and let it take the card; run: sudo modprobe nvidia && "
                                       "echo " +
                                           gpu.str() + " | sudo tee /sys/bus/pci/drivers_probe";
    } else {
        finding.cause = "the card is on NVIDIA's driver, but NVML does not list it";
        finding.fix = "install the driver's libraries, or mend the driver, until it lists the card; run: nvidia-smi";
    }
    return {finding};
}

Findings check_shared_card_has_no_boot_rule(const World& world, PciAddress gpu) {
    if (!world.boot_rules->contains(gpu)) {
        return {};
    }
    return {{codes::not_persistent, fmt::format("the shares of {} will not work after a reboot", gpu.str()),
             "a boot rule puts the card on VFIO",
             "remove the boot rule; run as root: " + gpuvm_command({"unbind", gpu.str()})}};
}

/// The cases are in the order in which `why_not_shareable` tests them.
std::string fix_for_unshareable_card(const World& world, const sharing::HostCard& card) {
    sharing::HostCard driver_only{.address = card.address, .driver_version = card.driver_version, .usable_bytes = 1};
    driver_only.cuda_version = card.cuda_version;
    if (sharing::why_not_shareable(driver_only)) {
        return "install NVIDIA's driver 550 or later on the host, and reboot";
    }
    if (card.has_mig_on) {
        return fmt::format("turn MIG off; run: sudo nvidia-smi -i {} -mig 0", card.address.str());
    }
    if (!card.admits_many) {
        return fmt::format("set the default compute mode; run: sudo nvidia-smi -i {} -c DEFAULT", card.address.str());
    }
    return "end the card's shares; run: " + end_all_shares_command(world, card.address);
}

/// Returns the commands that take `excess` bytes from a card's shares, from the largest share first.
std::string commands_to_shrink_shares(std::vector<Sharer> sharers, std::uint64_t excess) {
    constexpr std::uint64_t least_useful_mib = 4;
    // A share that no stored definition has cannot be resized, and is about to end anyway.
    std::stable_sort(sharers.begin(), sharers.end(), [](const Sharer& a, const Sharer& b) {
        return std::pair(!a.stored, a.memory_bytes) > std::pair(!b.stored, b.memory_bytes);
    });
    std::vector<std::string> commands;
    for (auto sharer = sharers.begin(); sharer != sharers.end() && excess > 0; ++sharer) {
        const std::uint64_t taken = std::min(excess, sharer->memory_bytes);
        const std::uint64_t kept_mib = (sharer->memory_bytes - taken) >> 20U;
        commands.push_back(sharer->stored && kept_mib >= least_useful_mib
                               ? gpuvm_command({"share", gpuvm_domain(sharer->domain, sharer->uuid), "--memory",
                                                fmt::format("{}MiB", kept_mib)})
                               : command_to_end_share(*sharer));
        excess -= taken;
    }
    return join(commands, " && ");
}

Findings check_shares_fit(const World& world, const sharing::HostCard& card) {
    const ShareCandidate use = make_share_candidate(world, card.address, {}, "");
    const std::uint64_t shareable = sharing::shareable_bytes(card);
    if (use.shared_bytes > shareable) {
        return {{codes::share_too_large, fmt::format("the shares of {} do not fit on it", card.address.str()),
                 fmt::format("they add up to {}, and only {} of the card can be shared", format_bytes(use.shared_bytes),
                             format_bytes(shareable)),
                 "lower their limits; run: " +
                     commands_to_shrink_shares(world.claims->sharers(card.address), use.shared_bytes - shareable)}};
    }
    if (use.shared_bytes + use.host_bytes() > card.usable_bytes) {
        return {as_warning(
            {codes::gpu_full, fmt::format("the guests on {} cannot all reach their limits now", card.address.str()),
             fmt::format("the shares have {} of {}, and the host's programs hold {}", format_bytes(use.shared_bytes),
                         format_bytes(card.usable_bytes), format_bytes(use.host_bytes())),
             "end those programs; to see them, run: nvidia-smi -i " + card.address.str()})};
    }
    return {};
}

/// Only an edit of the records by hand, or a restored snapshot, can give away more than all of a card's time.
Findings check_percentages_fit(const World& world, PciAddress gpu) {
    const unsigned given = world.claims->shared_percent(gpu);
    if (given <= sharing::whole_card_percent) {
        return {};
    }
    return {as_warning(
        {codes::gpu_full, fmt::format("the guests on {} cannot all get their parts of its time", gpu.str()),
         fmt::format("their parts add up to {}%", given), "lower one with the option --compute of gpuvm share"})};
}

} // namespace

Findings check_shared_card(const World& world, PciAddress gpu) {
    if (world.claims->any_on(gpu)) { // The card's driver and boot rule follow from that, and cannot be mended first.
        const Claim& claim = world.claims->on(gpu).front();
        return {{codes::gpu_shared, fmt::format("{} is both shared and passed through", gpu.str()),
                 fmt::format("domain '{}' names the whole card", claim.domain),
                 "end the card's shares, or take it out of that domain; for the latter, run: " +
                     detach_command_text(claim.domain, claim.uuid, gpu)}};
    }
    Findings findings = check_shared_card_has_driver(world, gpu);
    append(findings, check_shared_card_has_no_boot_rule(world, gpu));
    append(findings, check_percentages_fit(world, gpu));
    if (const sharing::HostCard* card = world.host_cards.is_known() ? world.host_card(gpu) : nullptr) {
        if (const auto reason = sharing::why_not_shareable(*card)) {
            findings.push_back(
                {codes::not_shareable, shares_do_not_work(gpu), *reason, fix_for_unshareable_card(world, *card)});
        } else {
            append(findings, check_shares_fit(world, *card));
        }
    }
    if (world.host.find(gpu) != nullptr) {
        append(findings, as_warnings(check_quarantine(world, {gpu})));
    }
    return findings;
}

Findings check_share_service(const World& world) {
    const ShareUnit unit = *world.share_unit;
    const bool is_up = world.share_service->has_value();
    Finding finding =
        is_up ? Finding{codes::not_persistent, "no share will work after a reboot", "", ""}
              : Finding{codes::share_service_down, "no share works, since the share service is not running", "", ""};
    if (unit == ShareUnit::no_systemd) {
        finding.cause = "the host does not run systemd, or the state folder is not the one that the unit watches";
        finding.fix = "let root run gpuvm-share serve, with the same --state-dir as gpuvm";
    } else if (unit == ShareUnit::not_installed) {
        finding.cause = fmt::format("systemd has no {}", sharing::service_unit);
        finding.fix =
            fmt::format("install gpuvm's package, and enable the service; run: sudo systemctl enable --now {}",
                        sharing::service_unit);
        finding.severity = is_up ? Severity::warning : Severity::error; // Something else may start the service.
    } else {
        finding.cause = fmt::format("{} {}", sharing::service_unit,
                                    unit == ShareUnit::enabled ? "has stopped or failed, and its journal says why"
                                                               : "is not enabled");
        finding.fix = fmt::format("start the service, now and at each boot; run: sudo systemctl enable --now {}",
                                  sharing::service_unit);
        finding.remedy = remedy::EnableUnits{{sharing::service_unit}};
    }
    const bool is_sound = is_up && (unit == ShareUnit::enabled || unit == ShareUnit::no_systemd);
    return is_sound ? Findings() : Findings{finding};
}

Finding unused_share_record(const sharing::ShareRecord& record) {
    return as_warning({codes::release_pending,
                       "a share that no domain has still holds " + describe_share(share_in(record)),
                       fmt::format("it was made for domain '{}', which is gone or has lost it", record.domain),
                       "remove the share's record; run: " + gpuvm_command({"recover"})});
}

bool only_shares(const World& world) {
    return !(world.claims->sharers().empty() && world.claims->borrowers().empty()) && world.claims->all().empty() &&
           world.bindings->empty() && world.boot_rules->empty();
}

} // namespace gpuvm
