#include "gpuvm/model/world.hpp"

#include "gpuvm/base/ranges.hpp"

#include <algorithm>

namespace gpuvm {

void mark_release_pending(Bindings& bindings, const std::vector<PciAddress>& functions) {
    for (const PciAddress function : functions) {
        if (const auto binding = bindings.find(function); binding != bindings.end() && !binding->second.pinned) {
            binding->second.release_pending = true;
        }
    }
}

Bindings with_binding_changes(Bindings current, const Bindings& before, const Bindings& after) {
    for (const auto& [address, binding] : before) {
        if (!after.contains(address)) {
            current.erase(address);
        }
    }
    for (const auto& [address, binding] : after) {
        if (const auto earlier = before.find(address); earlier == before.end() || earlier->second != binding) {
            current[address] = binding;
        }
    }
    return current;
}

World World::with_no_records(Host host) {
    return {.host = std::move(host),
            .claims = Claims(),
            .bindings = Bindings(),
            .leases = Leases(),
            .quarantines = Quarantines(),
            .measurements = Measurements(),
            .boot_rules = BootRules(),
            .hook_installed = false,
            .pinned_cpus = NumberSet(),
            .share_records = ShareRecords(),
            .host_cards = std::vector<sharing::HostCard>(),
            .share_service = std::optional<sharing::ServiceStatus>(),
            .share_unit = ShareUnit::no_systemd};
}

const Lease* World::lease_on(PciAddress address) const {
    const auto found = std::ranges::find_if(*leases, [&](const Lease& lease) { return has(lease.functions, address); });
    return found != leases->end() ? &*found : nullptr;
}

void World::update_lease_claims() {
    claims->remove_if(&Claim::leased);
    for (const Lease& lease : *leases) {
        for (const Resource& resource : lease.resources()) {
            claims->add({.resource = resource, .domain = lease.id.name(), .uuid = lease.id.uuid(), .leased = true});
        }
    }
}

const sharing::HostCard* World::host_card(PciAddress gpu) const {
    const auto found = std::ranges::find(*host_cards, gpu, &sharing::HostCard::address);
    return found != host_cards->end() ? &*found : nullptr;
}

void World::update_share_claims() {
    claims->remove_if(&Claim::recorded);
    // After `detach --live`, a guest keeps the device of a share that has ended.
    for (const Sharer& sharer : claims->sharers()) {
        if (!sharer.stored && !share_records->contains(sharer.uuid)) {
            claims->remove_if([&](const Claim& claim) {
                return claim.live && claim.uuid == sharer.uuid && std::holds_alternative<GpuShare>(claim.resource);
            });
        }
    }
    for (const auto& [uuid, record] : *share_records) {
        Claim claim{
            .resource = GpuShare{record.gpus.front(), record.memory_bytes}, .domain = record.domain, .uuid = uuid};
        const auto is_in_guest = [&](const Claim& other) {
            return other.live && other.uuid == claim.uuid && std::holds_alternative<GpuShare>(other.resource) &&
                   host_device(other.resource) == host_device(claim.resource);
        };
        const std::vector<Claim>& present = claims->share_claims_on(record.gpus.front());
        if (const auto found = std::ranges::find_if(present, is_in_guest); found != present.end()) {
            Claim live = *found;
            live.resource = claim.resource;
            claims->remove_if(is_in_guest);
            claims->add(std::move(live));
        }
        claim.recorded = true;
        claims->add(std::move(claim));
    }
}

void World::forget_job(const Lease& lease) {
    std::erase_if(*leases, [&](const Lease& other) { return other.id == lease.id; });
    claims->remove_if([&](const Claim& claim) { return claim.uuid == lease.id.uuid(); });
    mark_release_pending(*bindings, lease.functions);
}

} // namespace gpuvm
