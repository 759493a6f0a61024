#include "engine/observe/domains.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/hardware/pinning.hpp"
#include "gpuvm/domain/hardware/qemu_properties.hpp"

namespace gpuvm {
namespace {

/// Returns an empty record if the domain's record is damaged or too new, since that must not stop work on other
/// domains.
Ownership ownership_if_readable(const Definition& definition) {
    try {
        return read_ownership(definition);
    } catch (const Error&) {
        return {};
    }
}

void for_each_definition(const virt::Connection& connection,
                         const std::function<void(const virt::Domain&, const std::string& xml, bool live)>& take) {
    for (const virt::Domain& domain : connection.domains()) {
        try {
            take(domain, domain.stored_xml_without_secrets(), false);
            if (domain.was_running()) {
                take(domain, domain.live_xml(), true);
            }
        } catch (const Error& error) {
            if (error.finding().code != codes::unknown_domain) { // A domain that has just gone is skipped.
                throw;
            }
        }
    }
}

} // namespace

Claims read_claims(const virt::Connection& connection) {
    Claims claims;
    for_each_definition(connection, [&](const virt::Domain& domain, const std::string& xml, bool live) {
        if (!contains(xml, "hostdev") && !contains(xml, "nvme") && !contains(xml, ":share ") &&
            !contains(xml, "vfio")) { // Most domains need no parsing.
            return;
        }
        const Definition definition(xml);
        const Ownership ownership = ownership_if_readable(definition);
        const auto& records = ownership.devices;
        if (const auto& share = ownership.share) {
            claims.add_share(*share, {{}, domain.name(), domain.uuid(), live});
        }
        for (const Hostdev& hostdev : definition.hostdevs()) {
            const auto record = records.find(hostdev.source);
            claims.add({PciFunction{hostdev.source}, domain.name(), domain.uuid(), live, hostdev.managed,
                        record != records.end() ? std::optional(record->second) : std::nullopt});
        }
        for (const PciAddress address : command_line_host_devices(definition)) {
            claims.add({PciFunction{address}, domain.name(), domain.uuid(), live});
        }
        for (const std::string& uuid : definition.mediated_devices()) {
            claims.add_mediated(uuid, {domain.name(), domain.uuid(), live});
        }
    });
    return claims;
}

NumberSet read_pinned_cpus(const virt::Connection& connection, const std::set<std::string>& skipped) {
    NumberSet cpus;
    for_each_definition(connection, [&](const virt::Domain& domain, const std::string& xml, bool /*live*/) {
        if (!skipped.contains(domain.name()) && contains(xml, "cpuset")) {
            cpus.merge(read_pinning(Definition(xml)).pinned_cpus());
        }
    });
    return cpus;
}

} // namespace gpuvm
