#include "gpuvm/engine/observe/share_use.hpp"

#include "gpuvm/base/ranges.hpp"

namespace gpuvm {

ShareUse ShareServiceView::use_of(const std::string& uuid, const DomainShare& share) const {
    ShareUse use{share};
    if (const auto found = shares.find(uuid); found != shares.end()) {
        use.used_bytes = 0;
        for (const sharing::CardStatus& card : found->second.cards) {
            use.used_bytes = std::max(*use.used_bytes, has(share.gpus, card.gpu) ? card.used_bytes : 0);
        }
        use.processes = found->second.processes;
        use.fault = found->second.fault;
    } else if (is_up) {
        use.fault = *is_up ? "the share service does not serve it" : "the share service is not running";
    }
    return use;
}

std::optional<std::uint64_t> ShareServiceView::shareable_bytes(PciAddress gpu,
                                                               const std::vector<std::string>& local_uuids) const {
    for (const auto& [uuid, status] : shares) {
        if (const sharing::CardStatus* card = status.find(gpu);
            card != nullptr && card->card_bytes > 0 && has(local_uuids, uuid)) {
            return card->card_bytes;
        }
    }
    return std::nullopt;
}

ShareServiceView view_share_service(const Sources& sources, Findings& warnings) {
    if (sources.host_file) {
        return {};
    }
    try {
        World world;
        Observer(sources).observe({.share_service = true}, world);
        return {world.share_service->has_value(), world.share_service->value_or(sharing::ServiceStatus())};
    } catch (const Error& error) {
        append_new(warnings, {as_warning(error.finding())});
        return {};
    }
}

} // namespace gpuvm
