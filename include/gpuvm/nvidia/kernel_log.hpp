#pragma once

#include "gpuvm/base/pci.hpp"

/// Reads what NVIDIA's modules wrote to the kernel's log. The guest's probe links this too.
namespace gpuvm::nvidia {

/// driver_messages() returns at most this many messages.
inline constexpr std::size_t max_driver_messages = 400;
/// driver_messages() cuts each message to this many bytes.
inline constexpr std::size_t max_driver_message_bytes = 600;

/// Returns the messages of NVIDIA's modules, and the kernel's own messages that concern them, oldest first. Each is one
/// line of ASCII. `kmsg` holds records of /dev/kmsg, or the output of dmesg.
///
/// If the log has too many messages, repeated ones are dropped first. So the result shows that something happened, but
/// not how often. To find what is new in a log, pass only the new records.
[[nodiscard]] std::vector<std::string> driver_messages(std::string_view kmsg);

/// An Xid, which is a numbered error report of NVIDIA's driver. xids.hpp says what its number means.
struct LoggedXid {
    /// The GPU that the report is about. The address always has function 0.
    PciAddress gpu;
    std::int64_t number = 0;
    std::string message;
    /// True if the nvidia module has been loaded again since this report.
    bool before_last_load = false;

    bool operator==(const LoggedXid&) const = default;
};

/// Returns the Xids in the result of driver_messages(), oldest first.
[[nodiscard]] std::vector<LoggedXid> parse_xids(const std::vector<std::string>& messages);

/// Returns the first PCI address in a message, with its function set to 0.
[[nodiscard]] std::optional<PciAddress> gpu_named_in(std::string_view message);

/// Returns the card that each message is about, or nothing for a message about the module as a whole. Many of the
/// driver's messages have no address. Such a message belongs to the card whose failure is logged next, or if there is
/// no such failure, to the card that was named last.
[[nodiscard]] std::vector<std::optional<PciAddress>> gpu_of_each_message(const std::vector<std::string>& messages);

/// Returns whether one of NVIDIA's modules wrote the message, or the kernel did so in the module's name.
[[nodiscard]] bool is_from_driver(std::string_view message);

/// Returns whether the message is the first that the nvidia module logs as it starts to load.
[[nodiscard]] bool is_module_start(std::string_view message);

/// Returns whether the message says that the nvidia module has loaded. It comes after the module has probed the cards.
[[nodiscard]] bool is_module_load(std::string_view message);

} // namespace gpuvm::nvidia
