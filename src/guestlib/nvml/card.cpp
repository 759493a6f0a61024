#include "guestlib/nvml/calls.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <optional>

// Names and describes the cards that a guest has.
namespace gpuvm::guestlib::nvml {
namespace {

/// A PCI address: the domain, the bus, the slot and the function.
using BusId = std::array<unsigned, 4>;

/// Parses "DOMAIN:BUS:SLOT.FUNCTION". As in NVML, either the domain or the function may be left out.
std::optional<BusId> parse_bus_id(std::string_view text) {
    BusId numbers{};
    std::string separators;
    const char* end = text.data() + text.size();
    const char* next = text.data();
    for (unsigned& number : numbers) {
        const auto [after, error] = std::from_chars(next, end, number, 16);
        if (error != std::errc()) {
            return std::nullopt;
        }
        if (after == end) {
            break;
        }
        separators += *after;
        next = after + 1;
    }
    if (separators == ":.") {
        return BusId{0, numbers[0], numbers[1], numbers[2]};
    }
    return separators == "::." || separators == "::" ? std::optional(numbers) : std::nullopt;
}

template <typename Condition>
Result give_handle(Handle& handle, Condition is_wanted) {
    const auto cards = the_share().listed_cards();
    const auto found = std::ranges::find_if(cards, is_wanted);
    if (found == cards.end()) {
        return Result::not_found;
    }
    handle = &*found;
    return Result::success;
}

} // namespace

Result device_get_count_v2(unsigned& count) {
    count = static_cast<unsigned>(the_share().listed_cards().size());
    return Result::success;
}

Result device_get_handle_by_index_v2(unsigned index, Handle& handle) {
    const Result result = give_handle(handle, [&](Device card) { return index_of(card) == index; });
    return result == Result::success ? result : Result::invalid_argument;
}

Result device_get_handle_by_pci_bus_id_v2(const char& address, Handle& handle) {
    const std::optional<BusId> wanted = parse_bus_id(&address);
    return wanted ? give_handle(handle, [&](Device card) { return wanted == parse_bus_id(text_in(card.address)); })
                  : Result::invalid_argument;
}

Result device_get_handle_by_uuid(const char& uuid, Handle& handle) {
    return give_handle(handle,
                       [&](Device card) { return strcasecmp(&uuid, std::string(text_in(card.uuid)).c_str()) == 0; });
}

Result device_get_index(Device device, unsigned& index) {
    index = static_cast<unsigned>(index_of(device));
    return Result::success;
}

Result device_get_name(Device device, char& buffer, unsigned room) {
    return give_text(text_in(device.name), buffer, room);
}

Result device_get_uuid(Device device, char& buffer, unsigned room) {
    return give_text(text_in(device.uuid), buffer, room);
}

Result device_get_pci_info_v2(Device device, OldPciInfo& info) {
    const std::optional<BusId> address = parse_bus_id(text_in(device.address));
    if (!address) {
        return Result::unknown;
    }
    info = {{}, (*address)[0], (*address)[1], (*address)[2], device.pci_id, device.pci_subsystem_id};
    (void)std::snprintf(info.short_address.data(), info.short_address.size(), "%04X:%02X:%02X.0", info.domain, info.bus,
                        info.slot);
    return Result::success;
}

Result device_get_pci_info_v3(Device device, PciInfo& info) {
    const Result result = device_get_pci_info_v2(device, info.old);
    if (result == Result::success) {
        (void)std::snprintf(info.address.data(), info.address.size(), "%08X:%02X:%02X.0", info.old.domain, info.old.bus,
                            info.old.slot);
    }
    return result;
}

Result device_get_cuda_compute_capability(Device device, int& major, int& minor) {
    major = device.capability_major;
    minor = device.capability_minor;
    return Result::success;
}

/// Only a card in the default mode, which is 0, can be shared.
Result device_get_compute_mode(Device /*device*/, int& mode) {
    mode = 0;
    return Result::success;
}

Result device_get_mig_mode(Device /*device*/, unsigned& current, unsigned& pending) {
    current = 0;
    pending = 0;
    return Result::success;
}

Result device_get_max_mig_device_count(Device /*device*/, unsigned& count) {
    count = 0;
    return Result::success;
}

Result device_is_mig_device_handle(Device /*device*/, unsigned& is_instance) {
    is_instance = 0;
    return Result::success;
}

} // namespace gpuvm::guestlib::nvml
