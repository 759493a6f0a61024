#include "gpuvm/model/claims.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

bool passes_filter(const Claim& claim, ClaimFilter filter) {
    return claim.live || filter == ClaimFilter::all || (filter == ClaimFilter::needing_vfio && !claim.binds_on_start());
}

} // namespace

Claims::Claims(std::initializer_list<Claim> claims) {
    for (const Claim& claim : claims) {
        add(claim);
    }
}

void Claims::add(Claim claim) {
    const PciAddress device = host_device(claim.resource);
    by_device_.emplace(device, std::move(claim));
}

void Claims::remove_if(const std::function<bool(const Claim&)>& predicate) {
    std::erase_if(by_device_, [&](const auto& entry) { return predicate(entry.second); });
}

std::vector<Claim> Claims::all() const {
    std::vector<Claim> claims;
    claims.reserve(by_device_.size());
    for (const auto& [device, claim] : by_device_) {
        claims.push_back(claim);
    }
    return claims;
}

std::vector<Claim> Claims::on(PciAddress device) const {
    std::vector<Claim> claims;
    for (auto [entry, end] = by_device_.equal_range(device); entry != end; ++entry) {
        claims.push_back(entry->second);
    }
    return claims;
}

std::vector<Claim> find_conflicts(const Claims& claims, const Resource& requested, ClaimFilter filter,
                                  const std::string& own_uuid) {
    std::vector<Claim> others = claims.on(host_device(requested));
    std::erase_if(others, [&](const Claim& claim) { return claim.uuid == own_uuid || !passes_filter(claim, filter); });

    // A domain's live claim and its stored claim are for the same part of the device, so each domain counts once.
    std::map<std::string_view, double> fraction_by_domain;
    for (const Claim& claim : others) {
        fraction_by_domain[claim.uuid] = std::max(fraction_by_domain[claim.uuid], fraction_of_device(claim.resource));
    }
    double total = fraction_of_device(requested);
    for (const auto& [uuid, fraction] : fraction_by_domain) {
        total += fraction;
    }
    if (total <= 1) {
        return {};
    }
    std::stable_partition(others.begin(), others.end(), [](const Claim& claim) { return claim.live; });
    return others;
}

} // namespace gpuvm
