#include "engine/observe/share_checks.hpp"

#include "engine/unused_shares.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/engine/loans.hpp"
#include "gpuvm/plan/checks/findings.hpp"
#include "gpuvm/plan/share.hpp"
#include "gpuvm/plan/share_doctor.hpp"
#include "gpuvm/sharing/mps_programs.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

bool is_share_in_scope(const Sharer& sharer, const DoctorScope& scope) {
    if (scope.domain) {
        return sharer.uuid == scope.domain->uuid;
    }
    const std::vector<PciAddress> named = scope.selection.functions();
    return named.empty() || std::ranges::find(named, sharer.gpu) != named.end();
}

/// Returns the domains in the scope that have a share, or only the device of one.
std::vector<DomainState> read_sharing_domains(Observer& observer, const DoctorScope& scope,
                                              const std::set<std::string>& sharers) {
    const auto has_trace_of_share = [&](const std::string& uuid, const std::string& xml) {
        return sharers.contains(uuid) ||
               (contains(xml, sharing::run_folder) && !share_devices(Definition(xml)).empty());
    };
    if (scope.domain) {
        return has_trace_of_share(scope.domain->uuid, scope.domain->stored_xml) ? std::vector{*scope.domain}
                                                                                : std::vector<DomainState>();
    }
    std::vector<DomainState> found;
    for (const virt::Domain& domain :
         scope.owners_known ? observer.connection().domains() : std::vector<virt::Domain>()) {
        try {
            if ((scope.selection.functions().empty() || sharers.contains(domain.uuid())) &&
                has_trace_of_share(domain.uuid(), domain.stored_xml_without_secrets())) {
                found.push_back(read_domain_state(domain, virt::Access::read_only));
            }
        } catch (const Error& error) {
            if (error.finding().code != codes::unknown_domain) { // A domain that has just gone is skipped.
                throw;
            }
        }
    }
    return found;
}

Findings check_sharing_domains(const World& world, const std::vector<DomainState>& domains) {
    Findings findings;
    for (const DomainState& domain : domains) {
        try {
            append(findings, check_share_is_whole(world, domain));
        } catch (const Error& error) { // One domain's damaged metadata must not hide the other findings.
            findings.push_back(error.finding());
        }
    }
    return findings;
}

std::vector<sharing::ShareRecord> read_unused_shares(Observer& observer, const World& world) {
    std::vector<sharing::ShareRecord> records = find_ended_shares(world, observer.connection());
    std::ranges::move(find_orphaned_shares(observer.sources(), world, observer.connection()),
                      std::back_inserter(records));
    return records;
}

/// Checks what the workers of these shares need on the host beside the driver.
Findings check_host_software(const World& world, const std::vector<Sharer>& sharers) {
    const bool has_cards = world.host_cards.is_known() && !world.host_cards->empty();
    Findings findings = check_maths_libraries(sharing::find_host_libraries(),
                                              has_cards ? world.host_cards->front().driver_version : "");
    if (const auto user = std::ranges::find_if(sharers, &Sharer::mps); user != sharers.end()) {
        try {
            (void)sharing::find_mps_programs();
        } catch (const Error& error) {
            findings.push_back({codes::share_unusable, fmt::format("domain '{}' cannot use MPS", user->domain),
                                error.finding().message, error.finding().fix});
        }
    }
    return findings;
}

/// Checks the service, the cards, and what the service says of each share. `borrowers` have another host's cards.
Findings check_service_and_cards(Observer& observer, World& world, const std::vector<Sharer>& sharers,
                                 const std::vector<Sharer>& borrowers) {
    Findings findings;
    const auto observe_or_report = [&](const Needs& needs) {
        try {
            observer.observe(needs, world);
            return true;
        } catch (const Error& error) {
            findings.push_back(error.finding());
            return false;
        }
    };
    const bool is_dump = observer.sources().host_file.has_value();
    world.host_cards = Fact<std::vector<sharing::HostCard>>();
    if (is_dump) {
        findings.push_back(as_warning({codes::unchecked, "could not check the share service or the size of the shares",
                                       "a host dump has neither", "run doctor on the host, without --host-file"}));
    } else {
        if (observe_or_report({.share_service = true, .share_unit = true})) {
            append(findings, check_share_service(world));
        }
        observe_or_report({.host_cards = !sharers.empty()});
    }
    const Findings of_software = is_dump || sharers.empty() ? Findings() : check_host_software(world, sharers);
    append(findings, of_software);
    // The service's fault on a share that lacks MPS, or on an unsound card, would repeat a finding without its fix.
    std::set<std::string> explained;
    std::map<PciAddress, bool> is_card_sound;
    for (const Sharer& sharer : sharers) {
        if (!is_card_sound.contains(sharer.gpu)) {
            const Findings of_card = check_shared_card(world, sharer.gpu);
            is_card_sound[sharer.gpu] = worst_error(of_card) == nullptr;
            append(findings, of_card);
        }
        if (!is_card_sound.at(sharer.gpu) || (sharer.mps && worst_error(of_software) != nullptr)) {
            explained.insert(sharer.uuid);
        }
    }
    for (const std::vector<Sharer>* kind : {&sharers, &borrowers}) {
        for (const Sharer& sharer : *kind) {
            if (sharer.recorded && !explained.contains(sharer.uuid) && world.share_service->has_value()) {
                append_new(findings, check_share_is_served(world, sharer.domain, sharer.uuid));
            }
        }
    }
    return findings;
}

} // namespace

std::set<PciAddress> shared_cards_in_scope(const World& world, const DoctorScope& scope) {
    std::set<PciAddress> cards;
    for (const Sharer& sharer : world.claims->sharers()) {
        if (is_share_in_scope(sharer, scope)) {
            cards.insert(sharer.gpu);
        }
    }
    return cards;
}

Findings check_shares(Observer& observer, World& world, const DoctorScope& scope, bool records_known) {
    std::vector<Sharer> sharers = world.claims->sharers();
    std::erase_if(sharers, [&](const Sharer& sharer) { return !is_share_in_scope(sharer, scope); });
    std::vector<Sharer> borrowers = world.claims->borrowers();
    std::erase_if(borrowers, [&](const Sharer& sharer) {
        return scope.domain ? sharer.uuid != scope.domain->uuid : !scope.selection.functions().empty();
    });
    std::set<std::string> uuids;
    for (const std::vector<Sharer>* kind : {&sharers, &borrowers}) {
        std::ranges::transform(*kind, std::inserter(uuids, uuids.end()), &Sharer::uuid);
    }
    Findings findings;
    if (const Sources& sources = observer.sources(); records_known && !sources.host_file) {
        findings = check_sharing_domains(world, read_sharing_domains(observer, scope, uuids));
        for (const sharing::ShareRecord& record : scope.owners_known && !uuids.empty()
                                                      ? read_unused_shares(observer, world)
                                                      : std::vector<sharing::ShareRecord>()) {
            const auto has_record = [&](const Sharer& sharer) { return sharer.uuid == record.uuid; };
            if (std::erase_if(sharers, has_record) + std::erase_if(borrowers, has_record) > 0) {
                findings.push_back(unused_share_record(record));
            }
        }
        if (sources.state_dir && !scope.domain && scope.selection.functions().empty()) {
            append(findings, check_loans(*sources.state_dir));
        }
    }
    if (!sharers.empty() || !borrowers.empty()) {
        append(findings, check_service_and_cards(observer, world, sharers, borrowers));
    }
    return findings;
}

} // namespace gpuvm
