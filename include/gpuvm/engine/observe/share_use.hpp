#pragma once

#include "gpuvm/engine/observe/observe.hpp"

/// How much of its share each guest uses, for `list`, `show` and `status`. Nothing here loads NVML.
namespace gpuvm {

struct ShareUse {
    /// The terms of the share. In the list of one card's shares, they have only that card, and no file.
    DomainShare share;
    /// These two are known only if the service runs and knows the share. The bytes are those of the fullest card.
    std::optional<std::uint64_t> used_bytes = {};
    std::optional<unsigned> processes = {};
    /// Why the guest cannot use the share now. It is empty if no fault is known.
    std::string fault = {};
};

/// What the share service said when it was asked.
struct ShareServiceView {
    /// Whether the service runs. It has no value if nobody has asked, or if the answer could not be read.
    std::optional<bool> is_up = {};
    sharing::ServiceStatus shares = {};

    /// Returns what the domain with this UUID uses of the cards of `share`.
    [[nodiscard]] ShareUse use_of(const std::string& uuid, const DomainShare& share) const;
    /// Returns the most that the shares of a card may add up to, if the service knows the card. `local_uuids` are the
    /// domains that share it. Any other share with that address has the card of another host.
    [[nodiscard]] std::optional<std::uint64_t> shareable_bytes(PciAddress gpu,
                                                               const std::vector<std::string>& local_uuids) const;
};

/// Reads the service's status. With a host dump it reads nothing, since the service belongs to this machine. A status
/// that cannot be read adds a warning.
[[nodiscard]] ShareServiceView view_share_service(const Sources& sources, Findings& warnings);

} // namespace gpuvm
