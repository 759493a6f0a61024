#pragma once

#include "gpuvm/base/job_id.hpp"
#include "gpuvm/base/time.hpp"
#include "gpuvm/protocol/device.hpp"

#include <map>

/// What gpuvm knows about cards beyond their drivers: who has or awaits them, and how they did.
namespace gpuvm {

/// A command's place in the queue, and then a job's hold on its cards.
struct Lease {
    JobId id;
    /// When its command arrived, which may be long before that got the host's lock. It counts microseconds since the
    /// host's boot, so that setting the clock reorders nobody.
    std::uint64_t ticket = 0;
    /// The template of a job, or the domain of an `attach`.
    std::string domain = {};
    std::string connection = {};
    std::string user = {};
    int pid = 0;
    /// When it arrived, or when it got its cards.
    Time since = {};
    /// How many cards it has or awaits.
    std::size_t count = 0;
    /// The cards that later ones must leave alone. While it waits for cards, those that it could use, unless no end of
    /// a job would give it enough; while it waits for memory, all.
    std::vector<PciAddress> awaited = {};
    /// All functions of its cards. None while it waits.
    std::vector<PciAddress> functions = {};
    std::optional<std::string> storage_pool = {};
    /// By --keep-for.
    std::optional<Time> kept_until = {};
    /// The volumes that the job makes in its pool. They are recorded before they are made.
    std::vector<std::string> volumes = {};
    /// What it asks for. Commands with the same text get the same answer.
    std::string request = {};
    /// Its process runs. This is observed, and not stored.
    bool alive = false;

    [[nodiscard]] bool waits() const { return alive && functions.empty(); }
    [[nodiscard]] std::string_view state() const {
        if (alive) {
            return waits() ? "waiting" : "running";
        }
        return kept_until ? "kept" : "ended";
    }
    bool operator==(const Lease&) const = default;
};

/// By ticket.
using Leases = std::vector<Lease>;

/// A card is kept out of use.
struct Quarantine {
    PciIdentity device;
    Time since = {};
    std::string reason = {};
    /// The finding's, if a job set it aside.
    std::optional<std::string> code = {};
    std::optional<std::string> job = {};
    /// The figures of the check that failed.
    std::map<std::string, std::string> evidence = {};

    bool operator==(const Quarantine&) const = default;
};

using Quarantines = std::map<PciAddress, Quarantine>;

/// A check that a card has failed, and has not passed since.
struct FailedCheck {
    /// Empty in the record of a release that did not note which.
    std::string check = {};
    /// The other card of `p2p`. In loopback it is the card itself.
    std::optional<PciAddress> peer = {};
    std::string code = {};
    /// Only a MIG instance was tested, so the pass of an instance is enough to clear it.
    bool under_mig = false;
    /// The metric that showed the fault, if a pass can lack it. A pass without it clears nothing.
    std::optional<std::string> metric = {};

    /// "memory (memory-corrupt)"
    [[nodiscard]] std::string str() const {
        return check.empty() ? "a check that is not recorded"
                             : check + (peer ? " with " + peer->str() : "") + " (" + code + ")";
    }
    bool operator==(const FailedCheck&) const = default;
};

/// What `verify` has found out about a card.
struct Measurement {
    PciIdentity device;
    /// Of the last `verify`.
    Time time = {};
    std::vector<FailedCheck> failures = {};
    /// The rest is from the last one that got so far.
    std::optional<protocol::CudaDevice> cuda = {};
    std::optional<bool> p2p = {};
    /// By check and metric, such as "memory.bandwidth_gb_s".
    std::map<std::string, double> rates = {};
    /// Empty if it is not known.
    std::string uuid = {};
    protocol::Settings settings = {};
    std::optional<int> lanes_under_load = {};

    [[nodiscard]] bool passed() const { return failures.empty(); }
    bool operator==(const Measurement&) const = default;
};

using Measurements = std::map<PciAddress, Measurement>;

/// Null if there is none, or if another device has taken that address.
template <typename Record>
[[nodiscard]] const Record* record_of(const std::map<PciAddress, Record>& records, const PciIdentity& device) {
    const auto found = records.find(device.address);
    return found != records.end() && found->second.device == device ? &found->second : nullptr;
}

} // namespace gpuvm
