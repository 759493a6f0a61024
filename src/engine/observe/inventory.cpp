#include "gpuvm/engine/observe/inventory.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/engine/store/card_records.hpp"

#include <unistd.h>

#include <future>

namespace gpuvm {

std::vector<std::string> Inventory::owners(const Card& card) const {
    std::vector<std::string> names;
    for (const bool live : {true, false}) {
        for (const PciAddress function : card.functions) {
            for (const Claim& claim : world.claims_on(function)) {
                if (claim.live == live && !has(names, claim.domain)) {
                    names.push_back(claim.domain);
                }
            }
        }
    }
    return names;
}

Binding Inventory::binding(const Card& card) const {
    const auto found = world.bindings.find(card.gpu);
    return found != world.bindings.end() ? found->second : Binding{};
}

bool Inventory::is_free(const Card& card) const {
    return owners(card).empty() && record_of(world.quarantines, world.host.at(card.gpu)) == nullptr;
}

Inventory take_inventory(const Sources& sources, Owners owners) {
    virt::require_local(sources.uri);
    // Most of libvirt's time is the daemon's, so the host is read meanwhile.
    auto host = std::async(std::launch::async, [&] { return observe_host(sources); });
    Inventory inventory{{.host = {}, .is_root = geteuid() == 0}};
    try {
        if (sources.use_libvirt) {
            inventory.world.claims = observe_claims(virt::Connection(sources.uri, virt::Access::read_only));
            inventory.owners_known = true;
        } else if (owners == Owners::required) {
            throw Error(codes::usage, "a host dump does not say who owns its cards", "", "add --connect URI");
        }
    } catch (const Error& error) {
        if (owners == Owners::required || error.finding().code != codes::libvirt_unreachable) {
            throw;
        }
        inventory.findings.push_back(
            as_warning({codes::owner_unknown, "the cards' owners are unknown", error.what(), error.finding().fix}));
    }
    try {
        observe_state(sources, inventory.world);
    } catch (const Error& error) {
        if (owners == Owners::required) {
            throw;
        }
        inventory.findings.push_back(as_warning(error.finding()));
    }
    try {
        inventory.world.measurements = sources.state_dir ? load_measurements(*sources.state_dir) : Measurements();
    } catch (const Error& error) {
        inventory.findings.push_back(as_warning(error.finding()));
    }
    inventory.world.host = host.get();
    for (const auto& [address, device] : inventory.world.host.devices) {
        if (!device.readable) {
            inventory.findings.push_back(as_warning({codes::device_unreadable, "could not identify " + address.str(),
                                                     "the kernel gives no IDs or class for it", "see dmesg"}));
        }
    }
    return inventory;
}

} // namespace gpuvm
