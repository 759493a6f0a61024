#include "gpuvm/plan/doctor.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "plan/checks/fitness.hpp"
#include "plan/drivers.hpp"
#include "plan/layout/guest_layout.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

bool is_whole_host(const DoctorScope& question) {
    return !question.domain && question.selection.functions().empty();
}

/// Those that the question covers: NVIDIA's, and any that gpuvm has a record of.
std::vector<Card> cards_of_host(const World& world, const DoctorScope& question) {
    std::vector<Card> cards = is_whole_host(question) ? world.host.cards() : std::vector<Card>();
    std::erase_if(cards, [&](const Card& card) {
        return !question.all_vendors && !world.host.at(card.gpu).id.is_nvidia() && !world.bindings.contains(card.gpu);
    });
    return cards;
}

/// The stored claims that the question covers, by domain, apart from those on the devices that it names.
std::map<std::string, Claims> claims_in_question(const World& world, const DoctorScope& question) {
    std::set<PciAddress> on_cards;
    for (const Card& card : cards_of_host(world, question)) {
        on_cards.insert(card.functions.begin(), card.functions.end());
    }
    const std::vector<PciAddress> named = question.selection.functions();
    std::map<std::string, Claims> by_domain;
    for (const auto& [address, claim] : world.claims) {
        const bool covered = question.domain ? claim.uuid == question.domain->uuid
                                             : is_whole_host(question) && (claim.record || on_cards.contains(address));
        if (covered && !claim.live && !has(named, address)) {
            by_domain[claim.uuid].emplace(address, claim);
        }
    }
    return by_domain;
}

Findings check_claim(const World& world, PciAddress address, const Claim& claim) {
    const PciDevice* device = world.host.find(address);
    const std::string detach = detach_command_for(claim.domain, address);
    if (Findings moved = claim.record ? check_unmoved(world.host, claim.record->identity, detach) : Findings();
        !moved.empty()) {
        return moved;
    }
    if (device == nullptr) {
        return {{codes::device_moved, "the host has no device at " + address.str(),
                 fmt::format("domain '{}' names it, and would not start", claim.domain), "run " + detach}};
    }
    const std::string repeat = fmt::format("run: gpuvm attach {} {}", shell_quote(claim.domain), address.str());
    Findings findings;
    if (claim.binds_on_start() && !world.hook_installed) {
        findings.push_back({codes::hook_missing, fmt::format("nothing guards the start of domain '{}'", claim.domain),
                            "gpuvm's libvirt hook is gone, or was installed by a gpuvm in another place",
                            fmt::format("run: gpuvm attach {} GPU --bind on-start", shell_quote(claim.domain))});
    }
    if (claim.managed) {
        append(findings, device->on_vfio() ? Findings() : check_idle(*device));
    } else if (!device->on_vfio()) {
        findings.push_back(
            {codes::not_bound, fmt::format("domain '{}' would not start", claim.domain),
             fmt::format("{} is on {}, not on VFIO", device->label(), device->driver.value_or("no driver")),
             world.host.card_with(address) ? repeat : "attach it again, with --with " + address.str()});
    } else if (lacks_boot_rule(world, *device)) {
        findings.push_back(no_boot_rule(*device));
    }
    return findings;
}

Findings check_domain_devices(const World& world, const Claims& claims, const DoctorScope& question) {
    Findings findings;
    std::vector<PciAddress> functions;
    std::vector<PciAddress> harmless = question.selection.functions();
    for (const auto& [address, claim] : claims) {
        append(findings, check_claim(world, address, claim));
        if (world.host.find(address) == nullptr) {
            continue;
        }
        functions.push_back(address);
        // The kernel objects only to a neighbour that a host driver has.
        for (const PciAddress member : world.host.group_of(address)) {
            if (const PciDevice& one = world.host.at(member);
                !one.driver || one.on_vfio() || one.driver == "pci-stub") {
                harmless.push_back(member);
            }
        }
    }
    append(findings, check_fitness(world.host, functions, harmless));
    for (const PciAddress address : functions) {
        if (const PciDevice& device = world.host.at(address); device.on_vfio() && device.usage.holders) {
            append(findings, check_unused_on_vfio(world, device));
        }
    }
    if (question.domain && !question.domain->live_xml) {
        append(findings,
               check_claims(world, functions, question.domain->uuid, Obstacle::live_claim, "stop that domain first"));
    }
    return findings;
}

/// A card without an owner, as for `bind`, with the rest of its group if gpuvm has that too.
Findings check_free_card(const World& world, const Card& card) {
    Selection selection{{card}, world.host.neighbours_of(card)};
    std::erase_if(selection.companions, [&](PciAddress one) { return !world.bindings.contains(one); });
    return plan_bind(world, selection, BindTime::now).findings;
}

bool has_stored_claim(const World& world, PciAddress address) {
    const std::vector<Claim> claims = world.claims_on(address);
    return std::any_of(claims.begin(), claims.end(), [](const Claim& claim) { return !claim.live; });
}

Findings check_records(const World& world) {
    Findings findings;
    for (const auto& [address, binding] : world.bindings) {
        if (has_stored_claim(world, address)) {
            continue;
        }
        if (const Findings moved = check_unmoved(world.host, binding.device, "gpuvm recover --prune"); !moved.empty()) {
            append(findings, moved);
        } else if (const PciDevice& device = world.host.at(address); !binding.pinned) {
            findings.push_back(as_warning({codes::release_pending, device.label() + " is yet to be given back",
                                           "no domain's definition names it",
                                           "run 'gpuvm recover --prune' once no guest is using it"}));
        } else if (!device.on_vfio()) {
            findings.push_back(as_warning({codes::not_bound, device.label() + " is pinned, and not on VFIO",
                                           "it is on " + device.driver.value_or("no driver"),
                                           "after 'bind --next-boot', reboot; otherwise repeat 'gpuvm bind'"}));
        } else if (lacks_boot_rule(world, device)) {
            findings.push_back(no_boot_rule(device));
        }
    }
    for (const auto& [address, identity] : world.boot_rules) {
        if (!world.bindings.contains(address) && !world.claims.contains(address)) {
            findings.push_back(as_warning({codes::release_pending, address.str() + " goes to VFIO at every boot",
                                           "it has a boot rule, and no domain's definition names it",
                                           "run 'gpuvm recover --prune' as root"}));
        }
    }
    return findings;
}

Findings check_host(const World& world, const DoctorScope& question) {
    Findings findings = question.owners_known ? check_records(world) : Findings();
    const std::vector<Card> cards = cards_of_host(world, question);
    for (const Card& card : cards) {
        if (has_stored_claim(world, card.gpu)) {
            continue;
        }
        const bool in_guest =
            world.claims.contains(card.gpu) || (!question.owners_known && world.host.at(card.gpu).on_vfio());
        append(findings, in_guest ? check_fitness(world.host, card.functions, world.host.neighbours_of(card))
                                  : check_free_card(world, card));
    }
    append(findings, check_fitness(world.host, {}, {}));
    if (cards.empty()) {
        findings.push_back(as_warning({codes::unchecked, "no card was checked",
                                       question.all_vendors ? "the host has no GPU" : "the host has no NVIDIA GPU",
                                       "name a card with --gpu, or pass --all-vendors"}));
    }
    return findings;
}

Findings check_named(const World& world, const DoctorScope& question) {
    const std::vector<PciAddress> functions = question.selection.functions();
    if (question.domain && !functions.empty()) {
        return plan_attach(world, *question.domain, question.selection, {.shared = question.shared}).findings;
    }
    Findings findings;
    if (question.domain) {
        append(findings, check_fitness(world.host, {}, {}));
        append(findings, as_warnings(check_editable(*question.domain)));
        append(findings, check_guest_layout(world, *question.domain));
        if (!question.domain->live_xml) {
            append(findings,
                   as_warnings(check_memory(world.host, Definition(question.domain->stored_xml), world.is_session)));
        }
        return findings;
    }
    findings = plan_bind(world, question.selection, BindTime::now).findings;
    if (!question.shared) {
        append(findings, check_claims(world, functions, "", Obstacle::any_claim,
                                      "detach it there first, or pass --shared if two domains take turns"));
    }
    return findings;
}

} // namespace

std::vector<PciAddress> functions_to_examine(const World& world, const DoctorScope& question) {
    const std::vector<PciAddress> named = question.selection.functions();
    std::set<PciAddress> functions(named.begin(), named.end());
    for (const Card& card : cards_of_host(world, question)) {
        functions.insert(card.functions.begin(), card.functions.end());
    }
    for (const auto& [uuid, claims] : claims_in_question(world, question)) {
        for (const auto& [address, claim] : claims) {
            functions.insert(address);
        }
    }
    for (const auto& [address, binding] : is_whole_host(question) ? world.bindings : Bindings()) {
        functions.insert(address);
    }
    std::erase_if(functions, [&](PciAddress address) { return world.host.find(address) == nullptr; });
    return {functions.begin(), functions.end()};
}

Findings examine(World world, const DoctorScope& question) {
    world.is_root = true; // Who asks is no fault of the host's.
    Findings found = is_whole_host(question) ? check_host(world, question) : check_named(world, question);
    for (const auto& [uuid, claims] : claims_in_question(world, question)) {
        append(found, check_domain_devices(world, claims, question));
    }
    Findings findings;
    std::set<std::string> said;
    for (const Finding& finding : found) {
        if (said.insert(finding.summary()).second) { // Nothing is unbound here, so holders may be unknown.
            findings.push_back(finding.code == codes::holders_unknown ? as_warning(finding) : finding);
        }
    }
    return findings;
}

} // namespace gpuvm
