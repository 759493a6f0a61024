#pragma once

#include "gpuvm/engine/observe/inventory.hpp"

/// Short phrases for a card's state, which `list`, `show` and `topology` share.
namespace gpuvm::cli {

/// Formats a PCIe link's speed and width, such as "Gen4 x16".
[[nodiscard]] std::string format_link(double speed_gt_s, int width);

/// Returns the link that a device has when it is busy: the highest speed that the device and its slot share, and the
/// present width. The present speed would mislead, because an idle card lowers it. Returns "-" without a link.
[[nodiscard]] std::string link_text(const PciDevice& device);

/// Returns the size of a card's memory as its label gives it, such as "24 GB". If gpuvm's table lacks the model, or
/// `verify` has found more memory than that, it returns the size that `verify` found. Returns "-" if neither is known.
[[nodiscard]] std::string memory_text(const Inventory& inventory, const Card& card);

/// Returns "quarantined", "failed", "passed" or "untested".
[[nodiscard]] std::string health_text(const Inventory& inventory, const Card& card);

/// Says who has a card and how, such as "trainer (running), backup (shut off)". Returns "-" if nobody has it.
[[nodiscard]] std::string owner_text(const Inventory& inventory, const Card& card);

/// Returns a share's use and limit, such as "1.5 GiB of 8 GiB", or only its limit if the use is not known.
[[nodiscard]] std::string share_use_text(const ShareUse& use);
/// Returns the end of a phrase, such as ", 25% of the time, MPS", or an empty text for a share without such terms.
[[nodiscard]] std::string share_terms_text(const DomainShare& share);

/// Describes one of a card's shares, such as "dev1 (running): 1.5 GiB of 8 GiB used by 2 processes".
[[nodiscard]] std::string card_share_text(const CardShare& share);

/// Describes one of the card's virtual devices and who has it, such as "virtual function 0000:41:00.4: vm (running)".
[[nodiscard]] std::string virtual_device_text(const Inventory& inventory, const Card& card,
                                              const VirtualDevice& device);

} // namespace gpuvm::cli
