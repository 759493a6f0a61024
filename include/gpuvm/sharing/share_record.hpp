#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// The records from which the service learns its shares. The service needs no libvirt, so it can start before it.
namespace gpuvm::sharing {

/// The size of a share's file is a multiple of this, since Linux adds memory to a guest in sections of that size.
inline constexpr std::uint64_t file_alignment = std::uint64_t{128} << 20U;
inline constexpr std::uint64_t min_file_bytes = 2 * file_alignment;

/// Returns whether a share's file may have this size.
[[nodiscard]] bool is_file_size(std::uint64_t bytes);

/// The most cards that one share can have.
inline constexpr std::size_t max_share_cards = 8;
/// The longest name or URI that a record can have.
inline constexpr std::size_t max_name_bytes = 1024;
/// All of a card's time, in percent.
inline constexpr unsigned whole_card_percent = 100;

/// Returns whether the addresses can be the cards of a share: at least one, not too many, and none twice.
[[nodiscard]] bool is_card_list(const std::vector<PciAddress>& gpus);
/// Returns nothing unless the text is a whole number from 1 to 100.
[[nodiscard]] std::optional<unsigned> parse_compute_percent(std::string_view text);

/// A part of each of some cards that one domain may use. It is stored as share-UUID.json in the state folder.
struct ShareRecord {
    /// The domain's UUID in lower case.
    std::string uuid;
    /// The domain's name, for messages only.
    std::string domain;
    /// The cards, in the order of the guest's ordinals. There is at least one. With `from`, they are that host's.
    std::vector<PciAddress> gpus;
    /// The limit on each card, for the device memory of all the guest's processes together.
    std::uint64_t memory_bytes = 0;
    /// The size of the file that the guest gets as an NVDIMM.
    std::uint64_t file_bytes = 0;
    /// The guest's part of each card's time while others want it, from 1 to 100. The guests without a value divide
    /// what is left.
    std::optional<unsigned> compute_percent = {};
    /// True if the guest's processes run under NVIDIA's MPS.
    bool mps = false;
    /// The libvirt URI of the host that has the cards. It is empty if this host has them.
    std::string from = {};
    /// The name of the guest's host, if that is another host. The domain is then unknown to this host's libvirt.
    std::string lent_to = {};

    bool operator==(const ShareRecord&) const = default;
};

/// Returns whether the text is a UUID as libvirt prints it. Only such a text may become part of a path.
[[nodiscard]] bool is_domain_uuid(std::string_view text);

/// Throws `state-damaged` unless `is_domain_uuid`.
[[nodiscard]] Path record_path(const Path& state_dir, const std::string& uuid);
/// Returns nothing if there is no record. Throws `state-damaged` or `format-newer`.
[[nodiscard]] std::optional<ShareRecord> load_share(const Path& state_dir, const std::string& uuid);
/// Returns the UUID of each domain that has a record.
[[nodiscard]] std::vector<std::string> shared_domains(const Path& state_dir);
void store_share(const Path& state_dir, const ShareRecord& record);
void remove_share(const Path& state_dir, const std::string& uuid);

/// The folder in which the service keeps its files.
inline constexpr const char* run_folder = "/run/gpuvm-share";

/// Returns the file that the service makes for a domain's share, and that the domain's definition names.
[[nodiscard]] inline Path memory_file(const std::string& uuid, const Path& run_dir = run_folder) {
    return run_dir / "memory" / uuid;
}

} // namespace gpuvm::sharing
