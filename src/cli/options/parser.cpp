#include "cli/options/parser.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/overloaded.hpp"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::cli {
namespace {

/// Returns the error for an empty value, which nearly always comes from an unset variable in a script.
Error empty_value_error(std::string_view name) {
    return {codes::usage, fmt::format("the value of {} is empty", name), "",
            fmt::format("give {} a value; in a script, check that the variable is set", name)};
}

void declare(CLI::App& app, const Option& option) {
    const std::string names(option.names);
    const Overloaded add{
        [&](bool* flag) { app.add_flag(names, *flag); },
        [&](std::optional<std::string>* value) {
            const auto store = [&option, value](const std::string& text) {
                if (text.empty()) {
                    throw empty_value_error(option.long_name());
                }
                *value = text;
            };
            CLI::Option* added = app.add_option_function<std::string>(names, store);
            if (!option.is_positional()) {
                added->take_last();
            }
        },
        // Each use of a repeatable option takes one value, so that it swallows no positional argument.
        [&](Words* values) { app.add_option(names, *values)->allow_extra_args(option.is_positional()); }};
    std::visit(add, option.target);
}

/// Returns false if no word can be this option. CLI11 compares each option that is declared with all earlier ones, so
/// declaring only those that the user may have typed saves most of the time of parsing.
bool may_be_given(const Option& option, const Words& arguments) {
    const bool has_short_name = !option.names.starts_with("--");
    return std::ranges::any_of(arguments, [&](std::string_view word) {
        if (word.starts_with("--")) {
            return option.names.find(word.substr(0, word.find('='))) != std::string_view::npos && word != "--";
        }
        return has_short_name && word.starts_with('-');
    });
}

/// Refuses "--option=". CLI11 would take the next word as the value, and that word may be --dry-run.
void refuse_empty_assignments(const Words& arguments) {
    for (auto word = arguments.begin(); word != arguments.end() && *word != "--"; ++word) {
        if (word->starts_with("--") && word->find('=') + 1 == word->size()) {
            throw empty_value_error(word->substr(0, word->size() - 1));
        }
    }
}

Error to_usage_error(const CLI::ParseError& error, const Words& arguments, const Syntax& syntax) {
    const Option* last = arguments.empty() ? nullptr : syntax.option_awaiting_value(arguments.back());
    if (last != nullptr && dynamic_cast<const CLI::ArgumentMismatch*>(&error) != nullptr) {
        return {codes::usage, fmt::format("{} needs a value", last->long_name()), "",
                fmt::format("write it as {} {}", last->long_name(), last->value_name)};
    }
    return {codes::usage, "could not read the command line", error.what(),
            "check that each option has the value that it needs, and that no flag has one"};
}

} // namespace

Words parse_options(Words arguments, const Syntax& syntax) {
    if (const auto end = std::ranges::find(arguments, "--"); syntax.trailing && end != arguments.end()) {
        std::get<Words*>(syntax.trailing->target)->assign(end + 1, arguments.end());
        arguments.erase(end, arguments.end());
    }
    refuse_empty_assignments(arguments);

    CLI::App app;
    app.set_help_flag(); // gpuvm has its own --help.
    app.allow_extras();
    for (const Option* option : syntax.options()) {
        if (may_be_given(*option, arguments)) {
            declare(app, *option);
        }
    }
    for (const Option& argument : syntax.arguments) {
        declare(app, argument);
    }
    try {
        app.parse(Words(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::ParseError& error) {
        throw to_usage_error(error, arguments, syntax);
    }
    Words unparsed = app.remaining();
    std::erase(unparsed, "--");
    return unparsed;
}

std::string version_text() {
    return "gpuvm " GPUVM_VERSION "\n";
}

} // namespace gpuvm::cli
