#include "gpuvm/engine/guard.hpp"

#include "engine/steps/driver_moves.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/plan/guard.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Says that persistence mode was on. A reboot clears both.
Path marker_for(const Definition& definition, PciAddress address) {
    std::string uuid = definition.uuid().value_or("");
    std::erase_if(uuid, [](char letter) { return std::isxdigit(static_cast<unsigned char>(letter)) == 0; });
    return "/run/gpuvm-persistence-" + uuid + "-" + address.libvirt_name();
}

} // namespace

Findings guard_start(const Definition& definition) {
    const auto owned = read_any_ownership(definition).devices;
    if (std::none_of(owned.begin(), owned.end(), [](const auto& entry) { return entry.second.guard.has_value(); })) {
        return {};
    }
    const Sources here{};
    Host host = observe_host(here);
    observe_platform(here, host);
    const std::vector<PciAddress> taken = functions_taken_at_start(host, definition);
    UsageReader usage;
    observe_usage(here, host, taken, usage);
    observe_condition(here, host, taken);
    Findings findings = check_guarded_start(host, definition);
    refuse_on_errors(findings);
    for (const PciAddress address : taken) {
        // libvirt runs the hook's other half after a refused start too.
        if (const PciDevice& device = host.at(address); device.usage.persistence == Persistence::on) {
            replace_file(marker_for(definition, address), "", 0600);
            set_persistence(address, false);
            require_no_holders(usage, device);
        }
    }
    return findings;
}

Findings guard_stop(const Definition& definition) {
    Findings findings;
    for (const PciAddress address : definition.host_addresses()) {
        if (const Path marker = marker_for(definition, address); is_present(marker)) {
            append(findings, restore_persistence(address));
            remove_file(marker);
        }
    }
    return findings;
}

} // namespace gpuvm
