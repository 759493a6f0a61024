#include "gpuvm/verify/expectation.hpp"

#include "gpuvm/domain/hardware/buses.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns the path to a device in the guest, or nothing if the definition does not fix every address on it.
std::optional<PciRoute> route_to(const Definition& definition, const Buses& buses, const Hostdev& hostdev) {
    const auto address = definition.guest_address(hostdev.element);
    if (!address) {
        return std::nullopt;
    }
    PciRoute route{0, {{address->slot, address->function}}};
    for (const std::uint32_t index : buses_above(buses, *address)) {
        const auto bus = buses.find(index);
        if (bus == buses.end() || !bus->second.place) {
            return std::nullopt;
        }
        if (bus->second.kind == BusKind::expander) {
            const XmlElement element = bus->second.element;
            route.root_bus = static_cast<std::uint8_t>(definition.number(element.child("target"), "busNr").value_or(0));
            if (element.attribute("model") == "pci-expander-bus") {
                route.hops.insert(route.hops.begin(), {0, 0}); // This bus has a built-in bridge.
            }
            break;
        }
        route.hops.insert(route.hops.begin(), {bus->second.place->slot, bus->second.place->function});
    }
    return route;
}

} // namespace

Expectation expect(const Host& host, const Definition& live, const Definition& stored) {
    std::map<PciAddress, bool> running; // Whether the running guest has each host device.
    std::map<PciAddress, std::optional<PciRoute>> routes;
    const Buses buses = read_buses(live);
    for (const Definition* definition : {&stored, &live}) {
        for (const Hostdev& hostdev : definition->hostdevs()) {
            if (!hostdev.hidden && host.find(hostdev.source) != nullptr) {
                running[hostdev.source] = definition == &live;
                routes[hostdev.source] = definition == &live ? route_to(live, buses, hostdev) : std::nullopt;
            }
        }
    }
    Expectation expectation;
    for (const auto& [address, is_live] : running) {
        const PciDevice& device = host.at(address);
        const auto card = host.card_with(address);
        if (card ? card->gpu == address : device.pci_class.is_display()) {
            expectation.push_back({device, {}, !is_live, routes[address]});
        } else if (card && is_live && !expectation.empty() && expectation.back().gpu.address == card->gpu) {
            expectation.back().functions.push_back(device);
        }
    }
    return expectation;
}

Duration bar_mapping_time(const Expectation& expectation) {
    constexpr std::uint64_t unit = std::uint64_t{128} << 30U;
    constexpr std::uint64_t max_units = 1024;
    std::uint64_t units = 0;
    for (const AttachedGpu& given : expectation) {
        for (const Bar& bar : given.gpu.bars) {
            units = std::min(max_units, units + bar.size / unit);
        }
    }
    return static_cast<int>(units) * std::chrono::seconds(30);
}

} // namespace gpuvm
