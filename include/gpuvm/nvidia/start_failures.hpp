#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/pci.hpp"

/// Finds out from the result of driver_messages() why the driver could not start a card. Use it only for a card that
/// CUDA does not see, because the driver logs nothing when a later start succeeds.
namespace gpuvm::nvidia {

/// The reason that the kernel's log gives for a card that did not start.
struct Explanation {
    /// The finding's cause quotes the driver or the kernel.
    Finding finding;
    /// False if the log gives only the step that failed, as "RmInitAdapter failed!" does, or if the message may be
    /// about something else, as a rejected signature may. Other evidence, such as check_module(), then explains more.
    bool is_specific = false;
};

/// Returns the most specific known cause in the last attempt to load the module, or nothing if no message is a known
/// failure. Messages about other cards are ignored. `name` is what the finding calls the card.
[[nodiscard]] std::optional<Explanation> explain_log(const std::vector<std::string>& messages, PciAddress gpu,
                                                     const std::string& name);

/// Returns the driver's last error message about the card. If there is none, it returns the driver's last error message
/// that is about no particular card.
[[nodiscard]] std::optional<std::string> last_driver_error(const std::vector<std::string>& messages, PciAddress gpu);

} // namespace gpuvm::nvidia
