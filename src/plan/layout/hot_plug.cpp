#include "plan/layout/hot_plug.hpp"

#include "gpuvm/base/text.hpp"
#include "plan/checks/fitness.hpp"
#include "plan/layout/address_space.hpp"
#include "plan/layout/bar_demand.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

namespace gpuvm {
namespace {

/// Up to this size, a guest can enlarge a port's window by itself, from what QEMU leaves free.
constexpr std::uint64_t small_window = gibibyte;
constexpr std::uint64_t least_window = 32 * mebibyte;

/// For the most demanding of NVIDIA's cards, or of any on a host without them.
PortWindows windows_for_any_card(const Host& host) {
    std::vector<Card> cards = host.cards();
    const auto is_nvidia = [&](const Card& card) { return host.at(card.gpu).id.is_nvidia(); };
    if (std::any_of(cards.begin(), cards.end(), is_nvidia)) {
        std::erase_if(cards, std::not_fn(is_nvidia));
    }
    PortWindows most{least_window, least_window};
    for (const Card& card : cards) {
        const PortWindows windows = windows_for(host, {card.gpu});
        most = {std::max(most.high, windows.high), std::max(most.low, windows.low)};
    }
    return most;
}

/// A port's window is fixed when the guest starts.
class LivePorts {
public:
    LivePorts(const World& world, const DomainState& domain)
        : host_(world.host), name_(domain.name), live_(domain.live_xml.value()),
          padding_(fit_address_space(world.host, live_, world.hypervisor).port_padding) {}

    [[nodiscard]] bool has(PciAddress address) const { return live_.hostdev(address).has_value(); }

    std::optional<PciAddress> take(PciAddress address, Findings& findings) {
        const std::string label = host_.at(address).label();
        const std::uint64_t need = windows_for(host_, {address}).high;
        const bool has_ports = chipset_of(live_) != Chipset::i440fx;
        const std::string fix =
            has_ports
                ? fmt::format("run 'gpuvm attach {} --reserve-ports N', and restart the domain", shell_quote(name_))
                : "leave out --live and restart the domain, or make it a q35 machine";
        const auto [slot, window] = has_ports ? best_port(need) : std::pair(free_root_slot(live_), small_window);
        if (!slot) {
            findings.push_back({codes::no_free_port, "the running guest has no free port for " + label,
                                "each card needs one that was there when it started", fix});
            return std::nullopt;
        }
        if (need > window) {
            const Finding finding{codes::no_free_port, "no free port of the running guest has a window for " + label,
                                  fmt::format("the card needs {}, and the largest has {}{}", format_bytes(need),
                                              format_bytes(window),
                                              need > small_window ? "" : "; the guest will have to enlarge it"),
                                  fix};
            findings.push_back(need > small_window ? finding : as_warning(finding));
        }
        XmlElement hostdev = live_.root().ensure("devices").add("hostdev", {{"type", "pci"}});
        set_address(hostdev.add("source").add("address"), address);
        place(hostdev, *slot);
        return slot;
    }

    /// With the devices that have been given a port.
    [[nodiscard]] const Definition& guest() const { return live_; }

private:
    /// The smallest that is large enough, or else the largest. One with a reserve comes first.
    [[nodiscard]] std::pair<std::optional<PciAddress>, std::uint64_t> best_port(std::uint64_t need) const {
        const std::set<PciAddress> taken = taken_addresses(live_);
        std::map<std::tuple<bool, bool, std::uint64_t, std::uint32_t>, std::uint64_t> ranked;
        for (const auto& [index, bus] : read_buses(live_)) {
            if (bus.is_port() && is_idle(taken, index) && bus.element.child("target").attribute("hotplug") != "off") {
                const std::uint64_t reserved = reserved_window(live_, bus);
                const std::uint64_t window = reserved != 0 ? reserved : padding_;
                ranked[{window < need, reserved == 0, window < need ? ~window : window, index}] = window;
            }
        }
        if (ranked.empty()) {
            return {};
        }
        return {PciAddress::make(0, std::get<3>(ranked.begin()->first), 0, 0), ranked.begin()->second};
    }

    const Host& host_;
    std::string name_;
    Definition live_;
    std::uint64_t padding_;
};

bool shares_slot(const Definition& live, const Hostdev& hostdev) {
    const auto address = live.guest_address(hostdev.element);
    const std::set<PciAddress> taken = taken_addresses(live);
    return address && std::any_of(taken.begin(), taken.end(),
                                  [&](PciAddress other) { return other != *address && other.same_slot(*address); });
}

} // namespace

LayoutChanges size_hot_plug_ports(const World& world, const Definition& definition) {
    const Ownership ownership = read_ownership(definition);
    std::map<std::uint32_t, PortWindows> sizes;
    for (const Hostdev& hostdev : definition.hostdevs()) {
        const auto owned = ownership.devices.find(hostdev.source);
        const auto address = definition.guest_address(hostdev.element);
        if (owned != ownership.devices.end() && owned->second.hot_plug && address &&
            ownership.ports.contains(address->bus) && world.host.find(hostdev.source) != nullptr) {
            // So that a later `attach --live` can tell that the card fits there again.
            if (const PortWindows windows = windows_for(world.host, {hostdev.source}); windows.high > small_window) {
                sizes[address->bus] = windows;
            }
        }
    }
    LayoutChanges advice{.depends_on_versions = !sizes.empty()};
    const Findings too_old = check_overrides(world.hypervisor, "--reserve-ports");
    if (!too_old.empty()) {
        sizes.clear();
    }
    const auto reserved = std::count_if(ownership.ports.begin(), ownership.ports.end(),
                                        [](const auto& entry) { return entry.second.reserved; });
    if (reserved > 0) {
        const PortWindows any = windows_for_any_card(world.host);
        for (const auto& [index, port] : ownership.ports) {
            if (port.reserved) {
                sizes[index] = any;
            }
        }
        advice.add({{},
                    {fmt::format("each port for hot-plug gets windows of {} and {}, which hold any of the host's cards",
                                 format_bytes(any.high), format_bytes(any.low))},
                    too_old,
                    true});
    }
    for (const auto& [index, windows] : sizes) {
        if (const auto alias = alias_of(read_buses(definition).at(index).element)) {
            advice.tuning.settings.push_back(property_setting(*alias, "pref64-reserve", windows.high));
            advice.tuning.settings.push_back(property_setting(*alias, "mem-reserve", windows.low));
        }
    }
    return advice;
}

void choose_live_slots(const World& world, const DomainState& domain, const Selection& selection, Plan& plan) {
    LivePorts ports(world, domain);
    plan.depends_on_versions = true;
    std::vector<PciAddress> entering = selection.companions;
    for (const Card& card : selection.cards) {
        entering.push_back(card.functions.front());
    }
    entering.insert(entering.end(), selection.switches.begin(), selection.switches.end());
    std::erase_if(entering, [&](PciAddress address) { return ports.has(address); });
    // The largest choose first.
    std::stable_sort(entering.begin(), entering.end(), [&](PciAddress a, PciAddress b) {
        return windows_for(world.host, {a}).high > windows_for(world.host, {b}).high;
    });
    for (const PciAddress address : entering) {
        if (const auto slot = ports.take(address, plan.findings)) {
            plan.edit.live_slots[address] = *slot;
        }
    }
    if (plan.edit.live_slots.empty()) {
        return;
    }
    if (ports.guest().hostdevs().size() == plan.edit.live_slots.size()) { // VFIO has pinned nothing yet.
        append(plan.findings, check_live_memory(world.host, ports.guest(), domain.resident));
    }
    if (fit_address_space(world.host, ports.guest(), world.hypervisor).is_too_wide) {
        plan.findings.push_back(
            {codes::address_width, "the running guest has addresses that the host cannot map",
             "its firmware may have put the port's window there",
             fmt::format("run 'gpuvm attach {} --reserve-ports N', and restart the domain", shell_quote(domain.name))});
    }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the copy is changed through its elements
void plan_plugs(const Host& host, const DomainState& domain, Definition edited, Plan& plan) {
    for (const auto& [address, slot] : plan.edit.live_slots) {
        const XmlElement hostdev = edited.hostdev(address).value().element;
        place(hostdev, slot);
        plan.live_devices[address] = hostdev.str();

        std::vector<PciAddress> outside = host.card_with(address).value_or(Card{}).functions;
        std::erase(outside, address);
        plan.steps.push_back(
            {Action::plug, address,
             fmt::format("plug {} into the running domain '{}'{}", host.at(address).label(), domain.name,
                         outside.empty() ? "" : "; " + join(outside) + " stays on VFIO, outside the guest")});
    }
}

void plan_unplugs(World& world, const DomainState& domain, const std::vector<PciAddress>& functions, Plan& plan) {
    const Definition live(domain.live_xml.value());
    for (const PciAddress address : functions) {
        const auto hostdev = live.hostdev(address);
        if (!hostdev) {
            continue;
        }
        if (shares_slot(live, *hostdev)) {
            if (live.guest_address(hostdev->element).value_or(PciAddress{}).function == 0) {
                plan.findings.push_back({codes::not_hotpluggable, address.str() + " cannot leave the running guest",
                                         "it shares its slot there with other functions",
                                         "leave out --live; for the future, attach it with --hotpluggable"});
            }
            continue;
        }
        plan.live_devices[address] = hostdev->element.str();
        plan.steps.push_back({Action::unplug, address,
                              fmt::format("unplug {} from the running domain '{}'", address.str(), domain.name)});
    }
    std::erase_if(world.claims, [&](const auto& entry) {
        return entry.second.uuid == domain.uuid && entry.second.live && plan.live_devices.contains(entry.first);
    });
    // The guest's QEMU is the one holder of a group that it has. Each release looks again.
    for (const auto& [address, xml] : plan.live_devices) {
        for (const PciAddress member :
             world.host.find(address) != nullptr ? world.host.group_of(address) : std::vector<PciAddress>()) {
            if (auto& holders = world.host.devices.at(member).usage.holders) {
                holders->clear();
            }
        }
    }
}

} // namespace gpuvm
