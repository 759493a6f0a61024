#include "guestlib/driver/visible_cards.hpp"

#include "guestlib/driver/forward.hpp"

#include <strings.h>

#include <cstdlib>

namespace gpuvm::guestlib::driver {
namespace {

constexpr Result invalid_device = 101;
constexpr std::string_view uuid_prefix = "GPU-";

/// Returns the only card whose UUID starts with the entry. The digits may be in either case.
std::optional<std::size_t> card_by_uuid(const std::string& entry, std::span<const channel::Card> cards) {
    const auto matches = [&](const channel::Card& card) {
        return entry.size() <= card.uuid.size() && strncasecmp(card.uuid.data(), entry.c_str(), entry.size()) == 0;
    };
    if (!entry.starts_with(uuid_prefix) || entry == uuid_prefix || std::ranges::count_if(cards, matches) != 1) {
        return std::nullopt;
    }
    return static_cast<std::size_t>(std::ranges::find_if(cards, matches) - cards.begin());
}

std::optional<std::size_t> card_by_number(const std::string& entry, std::span<const channel::Card> cards) {
    // Like NVIDIA's driver, this allows spaces before a number, and any text after it.
    char* end = nullptr;
    const std::size_t number = std::strtoul(entry.c_str(), &end, 10);
    return end != entry.c_str() && number < cards.size() ? std::optional(number) : std::nullopt;
}

} // namespace

channel::CardList visible_cards(const channel::Header& header) {
    const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
    if (variable == nullptr) {
        return {};
    }
    channel::CardList visible{};
    const std::string list = variable;
    // The first entry decides whether the list has numbers or UUIDs.
    const auto card_named = list.starts_with(uuid_prefix) ? card_by_uuid : card_by_number;
    for (std::size_t start = 0; start < list.size();) {
        const std::size_t end = std::min(list.find(',', start), list.size());
        const auto card = card_named(list.substr(start, end - start), header.listed_cards());
        if (!card) { // The first entry that names no card ends the list.
            break;
        }
        check(std::ranges::count(visible.indexes(), *card) == 0 ? cuda::success : invalid_device);
        visible.cards.at(visible.count++) = static_cast<std::uint8_t>(*card);
        start = end + 1;
    }
    check(visible.count > 0 ? cuda::success : cuda::no_device);
    return visible;
}

} // namespace gpuvm::guestlib::driver
