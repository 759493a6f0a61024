#include "gpuvm/engine/observe/observe.hpp"

#include "engine/observe/model_names.hpp"
#include "engine/steps/boot_rules.hpp"
#include "engine/steps/hook.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/pinning.hpp"
#include "gpuvm/engine/store/card_records.hpp"
#include "gpuvm/engine/store/leases.hpp"
#include "gpuvm/host/condition.hpp"
#include "gpuvm/host/dump.hpp"
#include "gpuvm/host/platform.hpp"
#include "gpuvm/host/read.hpp"

#include <unistd.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// One domain's damaged or newer record must not stop work on the others.
Ownership ownership_if_readable(const Definition& definition) {
    try {
        return read_ownership(definition);
    } catch (const Error&) {
        return {};
    }
}

void add_claims(Claims& claims, const virt::Domain& domain, const std::string& xml, bool live) {
    if (!contains(xml, "hostdev") && !contains(xml, "nvme")) { // Most domains have neither, and need no parsing.
        return;
    }
    const Definition definition(xml);
    const auto records = ownership_if_readable(definition).devices;
    for (const Hostdev& hostdev : definition.hostdevs()) {
        const auto record = records.find(hostdev.source);
        claims.emplace(hostdev.source, Claim{domain.name(), domain.uuid(), live, hostdev.managed,
                                             record != records.end() ? std::optional(record->second) : std::nullopt});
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
            if (error.finding().code != codes::unknown_domain) { // One that has just gone counts for nothing.
                throw;
            }
        }
    }
}

} // namespace

Host observe_devices(const Sources& sources) {
    return sources.host_file ? read_host_dump(*sources.host_file) : read_host();
}

Host observe_host(const Sources& sources) {
    Host host = observe_devices(sources);
    observe_models(sources, host);
    return host;
}

void observe_models(const Sources& sources, Host& host) {
    if (!sources.host_file) {
        name_models(host);
        name_unknown_models(host);
    }
}

void observe_platform(const Sources& sources, Host& host) {
    if (!sources.host_file) {
        host.platform = read_platform(host);
    }
}

void observe_usage(const Sources& sources, Host& host, std::vector<PciAddress> addresses, UsageReader& reader) {
    if (!sources.host_file) {
        std::erase_if(addresses, [&](PciAddress address) { return host.find(address) == nullptr; });
        reader.read(host, addresses);
    }
}

void observe_condition(const Sources& sources, Host& host, const std::vector<PciAddress>& addresses) {
    for (const PciAddress address : addresses) {
        if (const auto found = host.devices.find(address); !sources.host_file && found != host.devices.end()) {
            found->second.condition = read_condition(found->second);
        }
    }
}

void observe_layout(const Sources& sources, Host& host, const std::vector<PciAddress>& addresses) {
    const std::set<PciAddress> wanted(addresses.begin(), addresses.end());
    for (auto& [address, device] : host.devices) {
        if (!sources.host_file &&
            (wanted.contains(address) || (device.pci_class.is_display() && !device.virtual_function))) {
            read_layout(device);
        }
    }
}

void observe_state(const Sources& sources, World& world) {
    if (sources.state_dir) {
        world.bindings = load_bindings(*sources.state_dir);
        world.quarantines = load_quarantines(*sources.state_dir);
        world.leases = load_leases(*sources.state_dir);
        world.claim_leased_cards();
    }
}

void observe_records(const Sources& sources, World& world) {
    world.is_root = geteuid() == 0 || sources.host_file;
    if (!sources.host_file) {
        world.boot_rules = read_boot_rules();
        world.hook_installed = is_hook_installed();
    }
    observe_state(sources, world);
}

Claims observe_claims(const virt::Connection& connection) {
    Claims claims;
    for_each_definition(connection, [&](const virt::Domain& domain, const std::string& xml, bool live) {
        add_claims(claims, domain, xml, live);
    });
    return claims;
}

Hypervisor observe_hypervisor(const virt::Connection& connection) {
    const auto versions = connection.versions();
    return versions ? Hypervisor{Version::from_number(versions->libvirt), Version::from_number(versions->qemu), false}
                    : Hypervisor{};
}

NumberSet observe_pins(const virt::Connection& connection, const std::string& own_name) {
    NumberSet cpus;
    for_each_definition(connection, [&](const virt::Domain& domain, const std::string& xml, bool /*live*/) {
        if (domain.name() != own_name && contains(xml, "cpuset")) {
            cpus.merge(read_pinning(Definition(xml)).pinned_cpus());
        }
    });
    return cpus;
}

DomainState observe_domain(const virt::Domain& domain, virt::Access access) {
    return {.name = domain.name(),
            .uuid = domain.uuid(),
            .stored_xml =
                access == virt::Access::read_write ? domain.stored_xml() : domain.stored_xml_without_secrets(),
            .live_xml = domain.was_running() ? std::optional(domain.live_xml()) : std::nullopt,
            .persistent = domain.is_persistent(),
            .managed_save = domain.has_managed_save()};
}

} // namespace gpuvm
