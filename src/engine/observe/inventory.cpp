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
            for (const Claim& claim : world.claims->on(function)) {
                if (claim.live == live && !has(names, claim.domain)) {
                    names.push_back(claim.domain);
                }
            }
        }
    }
    return names;
}

Binding Inventory::binding(const Card& card) const {
    const auto found = world.bindings->find(card.gpu);
    return found != world.bindings->end() ? found->second : Binding{};
}

bool Inventory::is_free(const Card& card) const {
    return owners(card).empty() && record_of(*world.quarantines, world.host.at(card.gpu)) == nullptr;
}

Inventory take_inventory(const Sources& sources, Owners owners) {
    virt::require_local(sources.uri);
    // Most of libvirt's time is spent in its daemon, so the host's devices are read meanwhile.
    auto host = std::async(std::launch::async, [&] { return observe(sources, {.models = true}).host; });
    // What cannot be read stays empty, and a warning says so.
    Inventory inventory{World::with_no_records({})};
    inventory.world.is_root = geteuid() == 0;
    Observer observer(sources);
    try {
        if (sources.use_libvirt) {
            observer.observe({.claims = true}, inventory.world);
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
        observer.observe({.records = true}, inventory.world);
    } catch (const Error& error) {
        if (owners == Owners::required) {
            throw;
        }
        inventory.findings.push_back(as_warning(error.finding()));
    }
    try {
        observer.observe({.measurements = true}, inventory.world);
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
