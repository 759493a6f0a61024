#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/plan/share.hpp"

#include <fmt/core.h>

namespace gpuvm {

std::string command_to_end_share(const Sharer& sharer) {
    const std::string domain = gpuvm_domain(sharer.domain, sharer.uuid);
    if (sharer.live || sharer.lent) {
        return gpuvm_command({"detach", domain, "--live"});
    }
    return sharer.stored ? gpuvm_command({"detach", domain}) : gpuvm_command({"recover"});
}

Findings check_share_is_served(const World& world, const std::string& domain, const std::string& uuid) {
    const std::string message = fmt::format("the share of domain '{}' is not served", domain);
    const std::optional<sharing::ServiceStatus>& service = *world.share_service;
    if (!service) {
        return {{codes::share_service_down, message, "the share service is not running",
                 fmt::format("start the service; run: sudo systemctl enable --now {}", sharing::service_unit)}};
    }
    const std::string read_log = fmt::format("to read the service's log, run: journalctl -u {}", sharing::service_unit);
    const auto status = service->find(uuid);
    if (status == service->end()) {
        return {{codes::share_service_down, message,
                 "the share service does not list the share; it is still starting, or watches another state folder",
                 "try again in a moment; " + read_log}};
    }
    if (!status->second.fault.empty()) {
        return {{codes::share_unusable, message, status->second.fault, "remove the cause; " + read_log}};
    }
    return {};
}

Findings check_share_is_whole(const World& world, const DomainState& domain) {
    const Definition definition(domain.stored_xml);
    const std::string name = gpuvm_domain(domain.name, domain.uuid);
    const std::string share_anew =
        "give the domain a share of its own with gpuvm share, or remove the device; to remove it, run: " +
        gpuvm_command({"detach", name});
    if (const auto file = find_foreign_share_file(definition)) {
        return {{codes::share_unfit, fmt::format("domain '{}' would use the share of another domain", domain.name),
                 fmt::format("its definition names {}, as the clone of a domain with a share does", *file),
                 share_anew}};
    }
    const std::optional<DomainShare> share = read_share(definition);
    const std::string message = fmt::format("the share of domain '{}' is incomplete", domain.name);
    if (!share) {
        return names_own_share_file(definition)
                   ? Findings{{codes::share_unfit, message, "the definition has its device, but not gpuvm's metadata",
                               share_anew}}
                   : Findings();
    }
    const std::string mend = "restore the share; run: " + gpuvm_command({"share", name});
    if (!has_share_device(definition, *share)) {
        return {{codes::share_unfit, message, "somebody has removed or changed its NVDIMM", mend}};
    }
    const sharing::ShareRecord* record = world.share_record(domain.uuid);
    if (record == nullptr || share_in(*record) != *share) {
        return {{codes::share_unfit, message,
                 "its record in the state folder is missing, or differs from the definition", mend}};
    }
    return {};
}

Findings check_share_for_start(const World& world, const DomainState& domain) {
    const Findings findings = check_share_is_whole(world, domain);
    return findings.empty() && read_share(Definition(domain.stored_xml))
               ? check_share_is_served(world, domain.name, domain.uuid)
               : findings;
}

Findings check_not_shared(const Host& host, const Claims& claims, const std::vector<PciAddress>& functions) {
    Findings findings;
    for (const PciAddress address : functions) {
        std::vector<std::string> domains;
        std::vector<std::string> commands;
        for (const Sharer& sharer : claims.sharers(address)) {
            domains.push_back(
                fmt::format("domain '{}' has {} of it", sharer.domain, format_bytes(sharer.memory_bytes)));
            commands.push_back(command_to_end_share(sharer));
        }
        if (!domains.empty()) {
            const PciDevice* device = host.find(address);
            findings.push_back({codes::gpu_shared,
                                fmt::format("{} is shared, so it cannot be passed through",
                                            device != nullptr ? device->label() : address.str()),
                                join(domains),
                                "choose another card, or end its shares; to end them, run: " + join(commands, " && ")});
        }
    }
    return findings;
}

} // namespace gpuvm
