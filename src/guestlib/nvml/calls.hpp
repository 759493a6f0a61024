#pragma once

#include "gpuvm/channel/layout.hpp"
#include "guestlib/nvml/types.hpp"

#include <cstring>

/// The calls of NVML that a share answers. api/nvml.txt lists them.
///
/// A reference stands for a pointer that may not be null. A `Device` stands for an nvmlDevice_t, which is the address
/// of a card in the share's header. exports.cpp checks both before it calls a function.
namespace gpuvm::guestlib::nvml {

using Device = const channel::Card&;
using Handle = const channel::Card*;

/// Returns why no call can be answered now, or `success`.
[[nodiscard]] Result readiness();
/// Returns the share's header. Call it only after `readiness` has given `success`.
[[nodiscard]] const channel::Header& the_share();
/// Returns a card's place in the share, which is its index in NVML. CUDA_VISIBLE_DEVICES has no effect on NVML.
[[nodiscard]] inline std::size_t index_of(Device device) {
    return static_cast<std::size_t>(&device - the_share().cards.data());
}

/// Returns a text of the header. It ends inside its array, whatever another process has written there.
template <std::size_t Size>
[[nodiscard]] std::string_view text_in(const std::array<char, Size>& field) {
    return {field.data(), strnlen(field.data(), Size)};
}

/// Copies a text with a NUL byte into the caller's buffer of `room` bytes.
[[nodiscard]] Result give_text(std::string_view text, char& buffer, unsigned room);

// session.cpp has these.

Result init_v2();
Result init_with_flags(unsigned flags);
Result shutdown();
const char* error_string(int result);
Result system_get_cuda_driver_version_v2(int& version);
Result system_get_driver_version(char& buffer, unsigned room);
Result system_get_nvml_version(char& buffer, unsigned room);

// card.cpp has these.

Result device_get_count_v2(unsigned& count);
Result device_get_handle_by_index_v2(unsigned index, Handle& handle);
Result device_get_handle_by_pci_bus_id_v2(const char& address, Handle& handle);
Result device_get_handle_by_uuid(const char& uuid, Handle& handle);
Result device_get_index(Device device, unsigned& index);
Result device_get_name(Device device, char& buffer, unsigned room);
Result device_get_uuid(Device device, char& buffer, unsigned room);
Result device_get_pci_info_v2(Device device, OldPciInfo& info);
Result device_get_pci_info_v3(Device device, PciInfo& info);
Result device_get_cuda_compute_capability(Device device, int& major, int& minor);
Result device_get_compute_mode(Device device, int& mode);
Result device_get_mig_mode(Device device, unsigned& current, unsigned& pending);
Result device_get_max_mig_device_count(Device device, unsigned& count);
Result device_is_mig_device_handle(Device device, unsigned& is_instance);

// usage.cpp has these.

Result device_get_memory_info(Device device, Memory& memory);
Result device_get_memory_info_v2(Device device, MemoryV2& memory);
Result device_get_compute_running_processes(Device device, unsigned& count, OldProcessInfo* list);
Result device_get_compute_running_processes_v3(Device device, unsigned& count, ProcessInfo* list);
/// Gives an empty list, since a share has neither graphics programs nor clients of MPS.
Result device_get_graphics_running_processes_v3(Device device, unsigned& count, void* list);
Result system_get_process_name(unsigned pid, char& buffer, unsigned room);

} // namespace gpuvm::guestlib::nvml
