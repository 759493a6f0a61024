#include "gpuvm/engine/observe/share_use.hpp"

namespace gpuvm {

ShareUse ShareServiceView::use_of(const std::string& uuid, const GpuShare& share) const {
    ShareUse use{share.gpu, share.memory_bytes};
    if (const auto found = shares.find(uuid); found != shares.end() && found->second.find(share.gpu) != nullptr) {
        use.used_bytes = found->second.find(share.gpu)->used_bytes;
        use.processes = found->second.processes;
        use.fault = found->second.fault;
    } else if (is_up) {
        use.fault = *is_up ? "the share service does not serve it" : "the share service is not running";
    }
    return use;
}

std::optional<std::uint64_t> ShareServiceView::shareable_bytes(PciAddress gpu) const {
    for (const auto& [uuid, status] : shares) {
        if (const sharing::CardStatus* card = status.find(gpu); card != nullptr && card->card_bytes > 0) {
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
