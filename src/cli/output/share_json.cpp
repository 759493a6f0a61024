// The JSON of shares, and of the choice of a card for a share.

#include "cli/output/json_output.hpp"
#include "gpuvm/protocol/metrics.hpp"

namespace gpuvm::cli {
namespace {

Json share_rating_json(const ShareRating& rating) {
    const std::optional<CardCapacity>& capacity = rating.capacity;
    return {{"address", rating.gpu.str()},
            {"outcome", name_of(rating.outcome)},
            {"reason", rating.reason},
            {"room_bytes", rating.room_bytes},
            {"shares", rating.shares},
            {"load", or_null(rating.load)},
            {"capacity", capacity ? Json(protocol::rounded(capacity->rate)) : Json()},
            {"capacity_source", capacity ? Json(name_of(capacity->source)) : Json()},
            {"expected_rate", json_or_null(rating.expected_rate, protocol::rounded)}};
}

} // namespace

Json share_use_json(const ShareUse& use) {
    return {{"memory_bytes", use.share.memory_bytes},
            {"compute_percent", or_null(use.share.compute_percent)},
            {"mps", use.share.mps},
            {"used_bytes", or_null(use.used_bytes)},
            {"processes", or_null(use.processes)},
            {"fault", use.fault.empty() ? Json() : Json(use.fault)}};
}

Json guest_share_json(const ShareUse& use) {
    Json json = given_share_json(use.share);
    json.update(share_use_json(use));
    return json;
}

Json share_choice_json(const ShareChoice& choice) {
    return {{"task", name_of(choice.task)},
            {"unit", unit_of(choice.task)},
            {"candidates", json_array_from(choice.ratings, share_rating_json)}};
}

} // namespace gpuvm::cli
