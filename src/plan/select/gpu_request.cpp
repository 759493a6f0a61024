#include "gpuvm/plan/select/gpu_request.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// Splits a model name into words: "NVIDIA A100-SXM4" gives a100 and sxm4. The vendor is left out, since only some of
/// a card's names have it.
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

bool GpuRequest::is_candidate(const Card& card, const PciDevice& gpu) const {
    if (!pool) {
        return gpu.id.is_nvidia();
    }
    return std::ranges::any_of(card.functions, [&](PciAddress function) { return has(pool->cards, function); });
}

bool GpuRequest::matches_model(const PciDevice& gpu, const CardCapabilities& capabilities) const {
    if (!model) {
        return true;
    }
    if (const auto id = PciId::parse(*model)) {
        return *id == gpu.id;
    }
    // Whole words are compared, so that A10 does not match an A100, and L4 does not match an L40.
    const std::vector<std::string> known = name_parts(join(capabilities.names));
    const std::vector<std::string> asked = name_parts(*model);
    return !asked.empty() && std::ranges::all_of(asked, [&](const std::string& part) { return has(known, part); });
}

std::optional<std::string> GpuRequest::find_mismatch(const PciDevice& gpu, const CardCapabilities& capabilities) const {
    constexpr std::string_view until_verified = "until the card has been verified in a domain";
    const auto bytes = static_cast<std::uint64_t>(capabilities.cuda.memory_bytes);
    if (!matches_model(gpu, capabilities)) {
        return "the model is not " + model.value_or("");
    }
    if (bytes < memory) {
        return bytes == 0 ? fmt::format("the amount of memory is unknown {}", until_verified)
                          : fmt::format("only {:.3g} GB of memory", static_cast<double>(bytes) / 1e9);
    }
    for (const protocol::Feature feature : features) {
        if (!has_feature(capabilities.cuda, feature)) {
            const bool is_unknown = !capabilities.is_measured &&
                                    (feature == protocol::Feature::ecc || capabilities.cuda.capability.major == 0);
            return is_unknown ? fmt::format("support for {} is unknown {}", name_of(feature), until_verified)
                              : fmt::format("no support for {}", name_of(feature));
        }
    }
    return p2p && !capabilities.p2p ? std::optional<std::string>("no support for p2p") : std::nullopt;
}

} // namespace gpuvm
