#pragma once

#include "gpuvm/base/pci.hpp"
#include "gpuvm/sharing/share_record.hpp"

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace gpuvm {
class JsonFields;
} // namespace gpuvm

/// What gpuvm can learn from the program gpuvm-share. Every user may read it.
namespace gpuvm::sharing {

inline constexpr const char* service_unit = "gpuvm-share.service";

/// One card of a share.
struct CardStatus {
    PciAddress gpu;
    std::uint64_t used_bytes = 0;
    /// `shareable_bytes` of the card, or 0 if the service has not found the card.
    std::uint64_t card_bytes = 0;

    bool operator==(const CardStatus&) const = default;
};

struct ShareStatus {
    /// The cards are in the order of the share's record.
    std::vector<CardStatus> cards = {};
    /// The limit that the service enforces now on each card.
    std::uint64_t memory_bytes = 0;
    /// What the guest uses of the card on which it uses the most.
    std::uint64_t used_bytes = 0;
    /// How many guest processes have a worker.
    unsigned processes = 0;
    /// Why the service does not serve this share, as one sentence. It is empty if the share works.
    std::string fault = {};

    [[nodiscard]] std::vector<PciAddress> gpus() const;
    /// Returns null if the share does not have this card.
    [[nodiscard]] const CardStatus* find(PciAddress gpu) const;

    bool operator==(const ShareStatus&) const = default;
};

void json_fields(JsonFields& fields, ShareStatus& status);

/// The status of each share, by its domain's UUID.
using ServiceStatus = std::map<std::string, ShareStatus>;

/// Returns nothing if the service is not running.
[[nodiscard]] std::optional<ServiceStatus> read_service_status(const Path& run_dir = run_folder);

/// The service's side of `read_service_status`. Readers see a running service for as long as this object exists.
class StatusWriter {
public:
    /// Throws `system-error`, as `write` does.
    StatusWriter(Path run_dir, const ServiceStatus& first);

    /// Replaces the status, unless it is the same as before.
    void write(const ServiceStatus& status);

private:
    Path run_dir_;
    std::optional<ServiceStatus> written_;
    Fd lock_;
};

/// A card on the host's NVIDIA driver, as NVML shows it now.
struct HostCard {
    PciAddress address;
    std::string name = {};
    std::string uuid = {};
    /// Such as "580.65.06".
    std::string driver_version = {};
    int capability_major = 0;
    int capability_minor = 0;
    /// The memory that programs can have, which is less than the card's size by what the driver keeps.
    std::uint64_t usable_bytes = 0;
    std::uint64_t free_bytes = 0;
    /// The part of the last moments in which a kernel ran, and in which memory was read or written, from 0 to 1.
    std::optional<double> compute_load = {};
    std::optional<double> memory_load = {};
    /// The figures from which a card's capacity can be estimated before `verify` has measured it.
    std::optional<unsigned> cores = {};
    std::optional<unsigned> highest_sm_mhz = {};
    std::optional<unsigned> highest_memory_mhz = {};
    std::optional<unsigned> memory_bus_bits = {};
    bool has_mig_on = false;
    /// False if the card's compute mode admits only one process, or none.
    bool admits_many = true;
    /// Such as 13000 for CUDA 13.0, or 0 if NVML does not tell.
    int cuda_version = 0;
    /// As in NVML, the device's ID is in the upper half of each of these, and the vendor's ID in the lower half.
    unsigned pci_id = 0;
    unsigned pci_subsystem_id = 0;

    bool operator==(const HostCard&) const = default;
};

/// Asks NVML in a child process with a time limit, because NVML can hang. Returns no cards if the host has no driver.
/// Throws `not-shareable` if NVML fails in another way.
[[nodiscard]] std::vector<HostCard> read_host_cards();

/// Returns the JSON text that `gpuvm-share cards` prints.
[[nodiscard]] std::string format_host_cards(const std::vector<HostCard>& cards);
/// Reads such a text. Throws `not-shareable`.
[[nodiscard]] std::vector<HostCard> parse_host_cards(std::string_view text);

/// Returns why the card cannot be shared, such as a driver before 550, or nothing if it can.
[[nodiscard]] std::optional<std::string> why_not_shareable(const HostCard& card);

/// Returns the most that all shares of a card may add up to. The rest is a reserve: a new context takes its memory
/// before anybody can measure it, and so may pass its share's limit for a moment.
[[nodiscard]] std::uint64_t shareable_bytes(const HostCard& card);

} // namespace gpuvm::sharing
