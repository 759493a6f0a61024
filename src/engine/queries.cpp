#include "gpuvm/engine/queries.hpp"

#include "engine/observe/model_names.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/host/read.hpp"

#include <algorithm>

namespace gpuvm {

CardDetails observe_card(const Sources& sources, const Selector& selector) {
    Inventory inventory = take_inventory(sources, Owners::if_known);
    const Card card = select_card(inventory.world.host, selector);
    UsageReader reader;
    observe_usage(sources, inventory.world.host, card.functions, reader);
    return {std::move(inventory), card};
}

std::vector<PciAddress> Topology::gpus() const {
    std::vector<PciAddress> found = devices;
    std::erase_if(found, [&](PciAddress address) { return !inventory.world.host.at(address).pci_class.is_display(); });
    return found;
}

Card Topology::unit_of(PciAddress address) const {
    return inventory.world.host.card_with(address).value_or(Card{address, {address}});
}

Topology observe_topology(const Sources& sources, bool all_vendors) {
    Topology topology{take_inventory(sources, Owners::if_known), {}};
    Host& host = topology.inventory.world.host;
    for (const auto& [address, device] : host.devices) {
        const bool is_gpu = device.pci_class.is_display() && (all_vendors || device.id.is_nvidia());
        if (!device.virtual_function && (is_gpu || device.pci_class.is_network() || device.is_nvswitch())) {
            topology.devices.push_back(address);
        }
    }
    observe_layout(sources, host, topology.devices);
    observe_platform(sources, host);
    if (!sources.host_file) {
        name_models(host, Naming::also_network);
    }
    return topology;
}

Host observe_everything(const Sources& sources) {
    virt::require_local(sources.uri);
    Host host = observe_devices(sources);
    UsageReader reader;
    if (!sources.host_file) {
        name_models(host, Naming::also_network);
        name_unknown_models(host);
    }
    observe_usage(sources, host, host.endpoints(), reader);
    observe_condition(sources, host, host.endpoints());
    observe_layout(sources, host, host.endpoints());
    observe_platform(sources, host);
    return host;
}

Rendered render(const Sources& sources, const Definition& definition, const RenderRequest& request) {
    World world{observe_host(sources)};
    const Selection selection = select(world.host, request.selectors, definition.host_addresses());
    observe_platform(sources, world.host);
    observe_layout(sources, world.host, selection.together_with(definition.host_addresses()));
    if (request.options.layout_options.p2p) {
        observe_condition(sources, world.host, selection.together_with(definition.host_addresses()));
    }
    try {
        if (request.asks_libvirt) {
            const virt::Connection connection(sources.uri, virt::Access::read_only);
            world.hypervisor = observe_hypervisor(connection);
            world.pinned_cpus = observe_pins(connection, definition.root().child("name").text());
        }
    } catch (const Error& error) { // The plan says so, if that matters to it.
        world.pins_unknown = true;
        log::debug("{}", error.what());
    }
    return render(world, definition, selection, request.options, request.forced);
}

} // namespace gpuvm
