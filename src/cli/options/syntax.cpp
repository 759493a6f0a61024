#include "cli/options/syntax.hpp"

#include "gpuvm/base/overloaded.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

bool has_name(std::string_view names, std::string_view name) {
    for (std::size_t comma = names.find(','); comma != std::string_view::npos; comma = names.find(',')) {
        if (names.substr(0, comma) == name) {
            return true;
        }
        names.remove_prefix(comma + 1);
    }
    return names == name;
}

} // namespace

std::string_view Option::long_name() const {
    const std::string_view rest = is_positional() ? names : names.substr(names.find("--"));
    return rest.substr(0, rest.find(','));
}

Words Option::values() const {
    return std::visit(Overloaded{[](const bool* flag) { return *flag ? Words{""} : Words(); },
                                 [](const std::optional<std::string>* one) { return *one ? Words{**one} : Words(); },
                                 [](const Words* all) { return *all; }},
                      target);
}

std::vector<const Option*> Syntax::options() const {
    std::vector<const Option*> all;
    for (const OptionGroup& group : groups) {
        for (const Option& option : group.options) {
            all.push_back(&option);
        }
    }
    return all;
}

const Option* Syntax::find_option(std::string_view name) const {
    for (const OptionGroup& group : groups) {
        for (const Option& option : group.options) {
            if (has_name(option.names, name)) {
                return &option;
            }
        }
    }
    return nullptr;
}

const Option* Syntax::option_awaiting_value(std::string_view word) const {
    if (!looks_like_option(word)) {
        return nullptr;
    }
    if (word.starts_with("--")) {
        const Option* option = find_option(word);
        return option != nullptr && !option->value_name.empty() ? option : nullptr;
    }
    // Short options may share a word, as in -qc. The first one that needs a value takes the rest of the word.
    for (std::size_t index = 1; index < word.size(); ++index) {
        const Option* option = find_option(std::string{'-', word[index]});
        if (option == nullptr || !option->value_name.empty()) {
            return index + 1 == word.size() ? option : nullptr;
        }
    }
    return nullptr;
}

std::vector<std::size_t> Syntax::positional_indexes(const Words& words) const {
    std::vector<std::size_t> indexes;
    std::size_t index = 0;
    while (index < words.size() && words[index] != "--") {
        if (!looks_like_option(words[index])) {
            indexes.push_back(index);
        }
        index += option_awaiting_value(words[index]) != nullptr ? 2U : 1U;
    }
    while (!trailing && ++index < words.size()) {
        indexes.push_back(index);
    }
    return indexes;
}

std::optional<std::string> Syntax::named_domain() const {
    if (arguments.empty() || arguments.front().kind != ValueKind::domain) {
        return std::nullopt;
    }
    return *std::get<std::optional<std::string>*>(arguments.front().target);
}

bool looks_like_option(std::string_view word) {
    return word.size() > 1 && word.front() == '-' && (word[1] < '0' || word[1] > '9');
}

std::string see_help(std::string_view command) {
    return command.empty() ? "for the list of commands, run: gpuvm --help"
                           : fmt::format("for the options and examples, run: gpuvm {} --help", command);
}

} // namespace gpuvm::cli
