#include "gpuvm/engine/guard.hpp"

#include "engine/control/live_control.hpp"
#include "engine/steps/driver_moves.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/plan/guard.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns the path of a file whose existence says that the GPU's persistence mode was on before the guest started. A
/// reboot clears both the file and the mode.
Path persistence_marker(const Definition& definition, PciAddress address) {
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
    Observer observer({});
    World world = observer.observe({.models = true, .platform = true});
    const Host& host = world.host;
    const std::vector<PciAddress> taken = functions_taken_at_start(host, definition);
    observer.observe({.usage = taken, .condition = taken}, world);
    Findings findings = check_guarded_start(host, definition);
    refuse_on_errors(findings);
    for (const PciAddress address : taken) {
        // libvirt also runs guard_stop after a start that fails, so the mode is restored even if this throws.
        if (const PciDevice& device = host.at(address); device.usage->persistence == Persistence::on) {
            replace_file(persistence_marker(definition, address), "", 0600);
            set_persistence_mode(address, false);
            require_no_holders(device, observer.usage_reader().holders(device));
        }
    }
    return findings;
}

Findings guard_stop(const Definition& definition) {
    Findings findings;
    for (const PciAddress address : definition.host_addresses()) {
        if (const Path marker = persistence_marker(definition, address); is_present(marker)) {
            try {
                set_persistence_mode(address, true);
            } catch (const Error& error) {
                findings.push_back(persistence_not_restored(error));
            }
            remove_file(marker);
        }
    }
    return findings;
}

} // namespace gpuvm
