#include "gpuvm/model/claims.hpp"

#include <algorithm>
#include <limits>

namespace gpuvm {
namespace {

bool passes_filter(const Claim& claim, ClaimFilter filter) {
    if (std::holds_alternative<GpuShare>(claim.resource)) {
        return filter != ClaimFilter::needing_vfio;
    }
    return claim.live || filter == ClaimFilter::all || (filter == ClaimFilter::needing_vfio && !claim.binds_on_start());
}

/// A record that somebody has edited may have any limit, and must not make a sum wrap around.
std::uint64_t saturated_sum(std::uint64_t first, std::uint64_t second) {
    return first + std::min(second, std::numeric_limits<std::uint64_t>::max() - first);
}

using ClaimsByDevice = std::map<PciAddress, std::vector<Claim>>;

const std::vector<Claim>& claims_in(const ClaimsByDevice& claims, PciAddress device) {
    static const std::vector<Claim> none;
    const auto found = claims.find(device);
    return found != claims.end() ? found->second : none;
}

std::vector<Sharer> sharers_in(const std::vector<Claim>& claims) {
    std::vector<Sharer> sharers;
    for (const Claim& claim : claims) {
        const auto& share = std::get<GpuShare>(claim.resource);
        auto sharer = std::ranges::find(sharers, claim.uuid, &Sharer::uuid);
        if (sharer == sharers.end()) {
            sharer = sharers.insert(sharer, {claim.domain, claim.uuid, share.gpu});
        }
        if (!claim.recorded) { // A record keeps the name that its domain had when it was written.
            sharer->domain = claim.domain;
        }
        sharer->memory_bytes = std::max(sharer->memory_bytes, share.memory_bytes);
        sharer->compute_percent = std::max(sharer->compute_percent, share.compute_percent);
        sharer->mps = sharer->mps || share.mps;
        sharer->stored = sharer->stored || (!claim.live && !claim.recorded);
        sharer->live = sharer->live || claim.live;
        sharer->recorded = sharer->recorded || claim.recorded;
        sharer->lent = sharer->lent || claim.lent;
    }
    std::ranges::sort(sharers, {}, &Sharer::domain);
    return sharers;
}

} // namespace

Claims::Claims(std::initializer_list<Claim> claims) {
    for (const Claim& claim : claims) {
        add(claim);
    }
}

void Claims::add(Claim claim) {
    const PciAddress device = host_device(claim.resource);
    ClaimsByDevice& kind = std::holds_alternative<GpuShare>(claim.resource) ? by_shared_gpu_ : by_device_;
    kind[device].push_back(std::move(claim));
}

void Claims::add_mediated(const std::string& uuid, Claimant claimant) {
    by_mediated_device_[uuid].push_back(std::move(claimant));
}

void Claims::add_share(const DomainShare& share, Claim holder) {
    for (const PciAddress gpu : share.gpus) {
        holder.resource = GpuShare{gpu, share.memory_bytes, share.compute_percent, share.mps};
        (share.from.empty() ? by_shared_gpu_ : by_borrowed_gpu_)[gpu].push_back(holder);
    }
}

void Claims::remove_if(const std::function<bool(const Claim&)>& predicate) {
    for (ClaimsByDevice* kind : {&by_device_, &by_shared_gpu_, &by_borrowed_gpu_}) {
        for (auto& [device, claims] : *kind) {
            std::erase_if(claims, std::cref(predicate));
        }
        std::erase_if(*kind, [](const auto& entry) { return entry.second.empty(); });
    }
}

std::vector<Claim> Claims::all() const {
    std::vector<Claim> claims;
    for (const auto& [device, on_device] : by_device_) {
        claims.insert(claims.end(), on_device.begin(), on_device.end());
    }
    return claims;
}

const std::vector<Claim>& Claims::on(PciAddress device) const {
    return claims_in(by_device_, device);
}

const std::vector<Claim>& Claims::share_claims_on(PciAddress gpu) const {
    return claims_in(by_shared_gpu_, gpu);
}

std::vector<Sharer> Claims::sharers(PciAddress gpu) const {
    return sharers_in(share_claims_on(gpu));
}

std::vector<Sharer> Claims::sharers() const {
    std::vector<Sharer> all;
    for (const auto& [gpu, claims] : by_shared_gpu_) {
        std::ranges::move(sharers(gpu), std::back_inserter(all));
    }
    return all;
}

std::uint64_t Claims::shared_bytes(PciAddress gpu, const std::string& own_uuid) const {
    std::uint64_t total = 0;
    for (const Sharer& sharer : sharers(gpu)) {
        total = saturated_sum(total, sharer.uuid != own_uuid ? sharer.memory_bytes : 0);
    }
    return total;
}

unsigned Claims::shared_percent(PciAddress gpu, const std::string& own_uuid) const {
    unsigned total = 0;
    for (const Sharer& sharer : sharers(gpu)) {
        total += sharer.uuid != own_uuid ? sharer.compute_percent.value_or(0) : 0;
    }
    return total;
}

std::vector<Sharer> Claims::borrowers() const {
    std::vector<Claim> all;
    for (const auto& [gpu, claims] : by_borrowed_gpu_) {
        all.insert(all.end(), claims.begin(), claims.end());
    }
    return sharers_in(all);
}

std::vector<Sharer> Claims::shares_of(const std::string& uuid) const {
    std::vector<Sharer> found = sharers();
    std::ranges::move(borrowers(), std::back_inserter(found));
    std::erase_if(found, [&](const Sharer& sharer) { return sharer.uuid != uuid; });
    return found;
}

std::vector<Claimant> Claims::claimants_of(PciAddress device) const {
    std::vector<Claimant> claimants;
    for (const Claim& claim : on(device)) {
        claimants.push_back({claim.domain, claim.uuid, claim.live});
    }
    return claimants;
}

std::vector<Claimant> Claims::claimants_of(const VirtualDevice& device) const {
    if (!device.uuid) {
        return claimants_of(device.function);
    }
    const auto found = by_mediated_device_.find(*device.uuid);
    return found != by_mediated_device_.end() ? found->second : std::vector<Claimant>();
}

std::vector<Claim> find_conflicts(const Claims& claims, const Resource& requested, ClaimFilter filter,
                                  const std::string& own_uuid, std::uint64_t capacity) {
    const PciAddress device = host_device(requested);
    std::vector<Claim> others = claims.on(device);
    std::ranges::copy(claims.share_claims_on(device), std::back_inserter(others));
    std::erase_if(others, [&](const Claim& claim) { return claim.uuid == own_uuid || !passes_filter(claim, filter); });

    // A domain's live claim and its stored claim are for the same part of the device, so each domain counts once.
    std::map<std::string_view, std::uint64_t> part_by_domain;
    for (const Claim& claim : others) {
        part_by_domain[claim.uuid] = std::max(part_by_domain[claim.uuid], part_of_device(claim.resource, capacity));
    }
    std::uint64_t total = part_of_device(requested, capacity);
    for (const auto& [uuid, part] : part_by_domain) {
        total = saturated_sum(total, part);
    }
    if (total <= capacity) {
        return {};
    }
    std::stable_partition(others.begin(), others.end(), [](const Claim& claim) { return claim.live; });
    return others;
}

} // namespace gpuvm
