#include "gpuvm/plan/select/gpu_request.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// "NVIDIA A100-SXM4" gives a100 and sxm4. The vendor is left out, since only some of a card's names have it.
std::vector<std::string> name_parts(std::string_view name) {
    std::string plain = lower(name);
    std::ranges::replace_if(
        plain, [](char letter) { return std::isalnum(static_cast<unsigned char>(letter)) == 0; }, ' ');
    std::vector<std::string> parts;
    for (const std::string_view word : words(plain)) {
        if (word != "nvidia") {
            parts.emplace_back(word);
        }
    }
    return parts;
}

/// By whole words, so that an A10 is no A100, and an L4 no L40.
bool is_model(const std::string& model, const PciDevice& gpu, const CardCapabilities& abilities) {
    if (const auto id = PciId::parse(model)) {
        return *id == gpu.id;
    }
    const std::vector<std::string> known = name_parts(join(abilities.names));
    const std::vector<std::string> asked = name_parts(model);
    return !asked.empty() && std::ranges::all_of(asked, [&](const std::string& part) { return has(known, part); });
}

} // namespace

void GpuRequest::need(std::string_view name) {
    const std::string plain = lower(trim(name));
    if (plain == "p2p") {
        p2p = true;
    } else if (const auto feature = protocol::feature_named(plain)) {
        features.insert(*feature);
    } else {
        std::vector<std::string> known = protocol::names_of_features();
        known.insert(known.begin(), "p2p");
        throw Error(codes::usage, fmt::format("--needs: there is no feature '{}'", name), "",
                    suggest(plain, known, "name one of " + join(known)));
    }
}

bool GpuRequest::covers(const Card& card, const PciDevice& gpu) const {
    if (!pool) {
        return gpu.id.is_nvidia();
    }
    return std::ranges::any_of(card.functions, [&](PciAddress function) { return has(pool->cards, function); });
}

std::optional<std::string> GpuRequest::lack_of(const PciDevice& gpu, const CardCapabilities& abilities) const {
    constexpr std::string_view until_verified = " until it has been verified in a domain";
    const auto bytes = static_cast<std::uint64_t>(abilities.cuda.memory_bytes);
    if (model && !is_model(*model, gpu, abilities)) {
        return "is no " + *model;
    }
    if (bytes < memory) {
        return bytes == 0 ? fmt::format("has an unknown amount of memory{}", until_verified)
                          : fmt::format("has only {:.3g} GB", static_cast<double>(bytes) / 1e9);
    }
    for (const protocol::Feature feature : features) {
        if (!has_feature(abilities.cuda, feature)) {
            const bool is_unknown =
                !abilities.is_measured && (feature == protocol::Feature::ecc || abilities.cuda.capability.major == 0);
            return is_unknown ? fmt::format("is not known to have {}{}", name_of(feature), until_verified)
                              : fmt::format("lacks {}", name_of(feature));
        }
    }
    return p2p && !abilities.p2p ? std::optional<std::string>("lacks p2p") : std::nullopt;
}

} // namespace gpuvm
