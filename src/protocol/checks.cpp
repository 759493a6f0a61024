#include "gpuvm/protocol/checks.hpp"

#include <algorithm>

namespace gpuvm::protocol {
namespace {

constexpr std::array<CheckInfo, check_count> catalogue = [] {
    std::array<CheckInfo, check_count> all{};
    for (std::size_t index = 0; index < all.size(); ++index) {
        all.at(index) = define_check(static_cast<Check>(index));
        all.at(index).check = static_cast<Check>(index);
    }
    return all;
}();

static_assert(std::ranges::all_of(catalogue,
                                  [](const CheckInfo& info) {
                                      return (info.scope != Scope::each_gpu) == (info.stage == Stage::between_gpus);
                                  }),
              "a check of several GPUs, and no other check, must have the stage between_gpus");

} // namespace

std::span<const CheckInfo> all_checks() {
    return catalogue;
}

const CheckInfo& info_of(Check check) {
    return catalogue.at(static_cast<std::size_t>(check));
}

std::string_view name_of(Check check) {
    return info_of(check).name;
}

std::optional<Check> check_named(std::string_view name) {
    const auto* found =
        std::find_if(catalogue.begin(), catalogue.end(), [&](const CheckInfo& info) { return info.name == name; });
    return found != catalogue.end() ? std::optional(found->check) : std::nullopt;
}

std::string_view name_of(Level level) {
    constexpr std::array<std::string_view, 3> names{"quick", "standard", "stress"};
    return names.at(static_cast<std::size_t>(level));
}

std::set<Check> checks_in_level(Level level) {
    std::set<Check> checks;
    for (const CheckInfo& info : catalogue) {
        if (info.level <= level) {
            checks.insert(info.check);
        }
    }
    return checks;
}

} // namespace gpuvm::protocol
