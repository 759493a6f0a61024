#include "guestlib/driver/visible_cards.hpp"

#include "guestlib/driver/forward.hpp"

#include <cstdlib>
#include <cstring>

namespace gpuvm::guestlib::driver {
namespace {

constexpr Result invalid_device = 101;

/// Returns the card that an entry names by its number, or by the start of its UUID if no other UUID starts so.
std::optional<std::size_t> card_named(const std::string& entry, std::span<const channel::Card> cards) {
    if (entry.starts_with("GPU-")) {
        const auto matches = [&](const channel::Card& card) {
            return std::string_view(card.uuid.data(), card.uuid.size()).starts_with(entry);
        };
        if (std::ranges::count_if(cards, matches) != 1) {
            return std::nullopt;
        }
        return static_cast<std::size_t>(std::ranges::find_if(cards, matches) - cards.begin());
    }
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
