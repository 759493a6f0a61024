#include "cli/options/choice_arguments.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

Pool pool_named(const std::string& name, const Config& config) {
    std::vector<std::string> names;
    for (const auto& [known, cards] : config.pools) {
        if (known == name) {
            return {name, cards};
        }
        names.push_back(known);
    }
    throw Error(codes::usage, fmt::format("--pool: the configuration has no pool '{}'", name), "",
                suggest(name, names, names.empty() ? "add it under \"pools\"" : "name one of " + join(names)));
}

} // namespace

void ChoiceArguments::declare(Syntax& syntax) {
    syntax.options.insert(
        syntax.options.end(),
        {{"--count", &count_, "N", "choose free GPUs until the guest has this many (1)"},
         {"--model", &model_, "MODEL", "choose only this model, such as A100 or 10de:20b5"},
         {"--min-memory", &memory_, "SIZE", "choose only cards with this much memory, such as 40G"},
         {"--needs", &needs_, "FEATURE,...", "choose only cards that have these, such as int8, tensor or p2p"},
         {"--pool", &pool_, "NAME", "choose only from this pool of the configuration"}});
}

std::optional<GpuRequest> ChoiceArguments::wanted(const Config& config) const {
    if (!count_ && !model_ && !memory_ && needs_.empty() && !pool_) {
        return std::nullopt;
    }
    GpuRequest wanted{.count = parse_number<std::uint16_t>(trim(count_.value_or("1"))).value_or(0), .model = model_};
    if (wanted.count == 0) {
        throw Error(codes::usage, fmt::format("--count: '{}' is no number of GPUs", count_.value_or("")), "",
                    "give a whole number, from 1 up");
    }
    const auto bytes = parse_bytes(memory_.value_or("0G"));
    if (!bytes) {
        throw Error(codes::usage, fmt::format("--min-memory: '{}' is not a size", memory_.value_or("")), "",
                    "write it with its unit, like 40G or 24GiB");
    }
    wanted.memory = *bytes;
    for (const std::string& value : needs_) {
        for (const std::string_view name : split(value, ',')) {
            wanted.need(name);
        }
    }
    wanted.pool = pool_ ? std::optional(pool_named(*pool_, config)) : std::nullopt;
    return wanted;
}

} // namespace gpuvm::cli
