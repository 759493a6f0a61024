#include "gpuvm/plan/select/selection.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "plan/select/boards.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

std::string list_devices_fix() {
    return "lspci -Dnn lists every PCI device; to list the GPUs, run: " + gpuvm_command({"list", "--all-vendors"});
}

const PciDevice& select_device(const Host& host, const Selector& selector) {
    if (const auto* address = std::get_if<PciAddress>(&selector)) {
        if (const PciDevice* device = host.find(*address)) {
            return *device;
        }
        throw Error(codes::unknown_device, "the host has no PCI device at " + address->str(), "", list_devices_fix());
    }
    const PciId id = std::get<PciId>(selector);
    std::vector<PciAddress> matches;
    for (const auto& [address, device] : host.devices) {
        if (device.id == id && !device.virtual_function) {
            matches.push_back(address);
        }
    }
    if (matches.empty()) {
        throw Error(codes::unknown_device, "the host has no PCI device with the ID " + id.str(), "",
                    list_devices_fix());
    }
    if (!matches.front().same_slot(matches.back())) {
        throw Error(codes::ambiguous_device, "more than one device has the ID " + id.str(), "they are " + join(matches),
                    "name one of them by its PCI address");
    }
    return host.at(matches.front());
}

PciAddress select_companion(const Host& host, const Selector& selector) {
    const PciDevice& device = select_device(host, selector);
    if (device.pci_class.is_bridge()) {
        throw Error(codes::wrong_device, device.label() + " is a bridge", "a PCI bridge cannot be given to a guest",
                    "leave that device out of the command");
    }
    if (host.card_with(device.address)) {
        throw Error(codes::wrong_device, device.label() + " is part of a GPU",
                    "--with is only for devices other than GPUs", "name it without --with");
    }
    return device.address;
}

template <typename T, typename Less = std::less<>>
void sort_unique(std::vector<T>& values, Less less = {}) {
    std::sort(values.begin(), values.end(), less);
    values.erase(std::unique(values.begin(), values.end()), values.end());
}

} // namespace

Selector parse_selector(std::string_view text) {
    if (const auto id = PciId::parse(text)) {
        return *id;
    }
    if (const auto address = PciAddress::parse(text)) {
        return *address;
    }
    throw Error(codes::bad_address, fmt::format("'{}' is neither a PCI address nor a PCI ID", text), "",
                "write it like 81:00.0, 0000:81:00.0, pci_0000_81_00_0 or 10de:1bb3");
}

Card select_card(const Host& host, const Selector& selector) {
    const PciDevice& device = select_device(host, selector);
    if (auto card = host.card_with(device.address)) {
        return *card;
    }
    throw Error(codes::wrong_device, device.label() + " is not a GPU",
                device.virtual_function ? "it is a virtual function" : "its PCI class is " + device.pci_class.str(),
                "name a GPU, and add other devices with --with; to list the GPUs, run: " + gpuvm_command({"list"}));
}

Selection select(const Host& host, const Selectors& selectors, const std::vector<PciAddress>& present) {
    Selection selection;
    for (const Selector& selector : selectors.gpus) {
        selection.cards.push_back(select_card(host, selector));
    }
    for (const Selector& selector : selectors.companions) {
        selection.companions.push_back(select_companion(host, selector));
    }
    sort_unique(selection.cards, [](const Card& a, const Card& b) { return a.gpu < b.gpu; });
    sort_unique(selection.companions);
    if (!selectors.no_switches && !selection.cards.empty()) {
        selection.switches = whole_board_switches(host, selection.appended_to(present));
        std::erase_if(selection.switches, [&](PciAddress one) { return has(selection.companions, one); });
    }
    return selection;
}

std::vector<PciAddress> Selection::gpus() const {
    std::vector<PciAddress> result;
    result.reserve(cards.size());
    for (const Card& card : cards) {
        result.push_back(card.gpu);
    }
    return result;
}

std::vector<PciAddress> Selection::functions() const {
    std::vector<PciAddress> result;
    for (const Card& card : cards) {
        result.insert(result.end(), card.functions.begin(), card.functions.end());
    }
    result.insert(result.end(), companions.begin(), companions.end());
    result.insert(result.end(), switches.begin(), switches.end());
    return result;
}

std::vector<PciAddress> Selection::appended_to(std::vector<PciAddress> present) const {
    const std::vector<PciAddress> own = functions();
    present.insert(present.end(), own.begin(), own.end());
    return present;
}

std::vector<Assignment> Selection::assignments(const Host& host) const {
    std::vector<Assignment> result;
    for (const PciAddress address : functions()) {
        const Role role =
            host.card_with(address) ? Role::card : (has(switches, address) ? Role::fabric : Role::companion);
        if (result.empty() || result.back().role != role ||
            !result.back().functions.front().address.same_slot(address)) {
            result.push_back({{}, role});
        }
        result.back().functions.push_back(host.at(address));
    }
    return result;
}

} // namespace gpuvm
