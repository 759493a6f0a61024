#pragma once

#include "gpuvm/domain/edit/ownership.hpp"
#include "gpuvm/host/virtual_devices.hpp"
#include "gpuvm/model/resource.hpp"

#include <functional>
#include <map>

/// Which domain or job has which resource, and who is in whose way.
namespace gpuvm {

/// A resource that a domain's definition names, that a running guest has, or that a job has leased.
struct Claim {
    Resource resource;
    std::string domain;
    std::string uuid;
    /// True if the running guest has the resource, and false if the stored definition names it. A running domain
    /// usually has one claim of each kind.
    bool live = false;
    /// True for managed='yes': libvirt moves the device to VFIO when the guest starts.
    bool managed = false;
    /// gpuvm's record in the domain's metadata. A device that somebody added by hand has none.
    std::optional<OwnedDevice> record = {};
    /// True if the claim comes from a job's lease. A job has its lease before its domain exists.
    bool leased = false;
    /// True if the claim comes from a share's record. The service serves a record even if its domain has gone.
    bool recorded = false;
    /// True if that record is for a guest of another host. `domain` then has the form NAME@HOST.
    bool lent = false;

    /// Tells whether the device was attached with --bind on-start.
    [[nodiscard]] bool binds_on_start() const { return managed && record && record->guard; }
};

/// A domain or a job that claims a device.
struct Claimant {
    std::string domain;
    std::string uuid;
    /// True if the running guest has the device, and false if the stored definition names it.
    bool live = false;
};

/// A domain that has a share of one card, with all its claims on that card taken together.
struct Sharer {
    std::string domain;
    std::string uuid;
    PciAddress gpu;
    /// The highest limit that one of the claims has.
    std::uint64_t memory_bytes = 0;
    /// True if the stored definition has the share.
    bool stored = false;
    /// True if the running guest has the share.
    bool live = false;
    /// True if the share has a record, without which the service does not serve it.
    bool recorded = false;
    /// True if the share is for a guest of another host.
    bool lent = false;
    /// The highest part of the card's time that one of the claims has.
    std::optional<unsigned> compute_percent = {};
    bool mps = false;

    bool operator==(const Sharer&) const = default;
};

/// All claims on a host, sorted by host device. The claims on shares are kept apart, since they need no VFIO: only
/// `share_claims_on`, `sharers` and `find_conflicts` see them.
class Claims {
public:
    Claims() = default;
    Claims(std::initializer_list<Claim> claims);

    void add(Claim claim);
    /// Adds a claim on the mediated device with this UUID. A definition does not say which host device that is on, so
    /// only `claimants_of` finds such a claim.
    void add_mediated(const std::string& uuid, Claimant claimant);
    /// Adds a claim like `holder` on each card of the share. The cards of another host are kept apart from this host's.
    void add_share(const DomainShare& share, Claim holder);
    void remove_if(const std::function<bool(const Claim&)>& predicate);

    [[nodiscard]] bool empty() const { return by_device_.empty() && by_mediated_device_.empty(); }
    [[nodiscard]] std::vector<Claim> all() const;
    /// Returns the claims on the resources of one host device.
    [[nodiscard]] const std::vector<Claim>& on(PciAddress device) const;
    [[nodiscard]] bool any_on(PciAddress device) const { return by_device_.contains(device); }
    /// Returns a claimant for each claim on a host device, or on a virtual device.
    [[nodiscard]] std::vector<Claimant> claimants_of(PciAddress device) const;
    [[nodiscard]] std::vector<Claimant> claimants_of(const VirtualDevice& device) const;

    /// Returns the claims on the shares of one GPU.
    [[nodiscard]] const std::vector<Claim>& share_claims_on(PciAddress gpu) const;
    [[nodiscard]] bool is_shared(PciAddress gpu) const { return by_shared_gpu_.contains(gpu); }
    /// Returns each domain that has a share of this GPU, or of any GPU, sorted by GPU and by name.
    [[nodiscard]] std::vector<Sharer> sharers(PciAddress gpu) const;
    [[nodiscard]] std::vector<Sharer> sharers() const;
    /// Returns the sum of the limits of a GPU's shares, without that of the domain `own_uuid`.
    [[nodiscard]] std::uint64_t shared_bytes(PciAddress gpu, const std::string& own_uuid = "") const;
    /// Returns the sum of the percentages of a GPU's shares, without that of the domain `own_uuid`.
    [[nodiscard]] unsigned shared_percent(PciAddress gpu, const std::string& own_uuid = "") const;
    /// Returns each domain that has a share of another host's cards, once.
    [[nodiscard]] std::vector<Sharer> borrowers() const;
    /// Returns the domain's entries in `sharers` and in `borrowers`.
    [[nodiscard]] std::vector<Sharer> shares_of(const std::string& uuid) const;

private:
    std::map<PciAddress, std::vector<Claim>> by_device_;
    std::map<PciAddress, std::vector<Claim>> by_shared_gpu_;
    std::map<PciAddress, std::vector<Claim>> by_borrowed_gpu_;
    std::map<std::string, std::vector<Claimant>> by_mediated_device_;
};

/// Which claims count in a search for conflicts.
enum class ClaimFilter {
    all,
    /// The claims that need the device on VFIO now. A stopped domain that binds on start does not need that.
    needing_vfio,
    /// The claims of running guests.
    live,
};

/// The one place that decides conflicts and capacity. Returns nothing if the host device has room for `requested`
/// beside the claims that count. Otherwise returns those claims, with the claims of running guests first. The claims
/// of the domain `own_uuid` never count. A request for a share needs the GPU's usable memory as `capacity`. The shares
/// of other domains count under every filter but `needing_vfio`, since a guest can start with its share at any time.
[[nodiscard]] std::vector<Claim> find_conflicts(const Claims& claims, const Resource& requested, ClaimFilter filter,
                                                const std::string& own_uuid = "", std::uint64_t capacity = 1);

} // namespace gpuvm
