#include "cli/options/parser.hpp"

#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace gpuvm::cli {
namespace {

/// An empty value is nearly always a script's unset variable.
void require_value(const Option& option, const std::string& value) {
    if (value.empty()) {
        throw Error(codes::usage, fmt::format("{} is empty", split(option.names, ',').back()), "", "give it a value");
    }
}

std::string one_of_choices(const Option& option, const std::string& value) {
    std::string word = lower(trim(value));
    if (!has(option.choices, word)) {
        throw Error(codes::usage, fmt::format("{} cannot be '{}'", split(option.names, ',').back(), value), "",
                    suggest(word, option.choices, "name one of " + join(option.choices)));
    }
    return word;
}

void declare(CLI::App& app, const Option& option) {
    const Overloaded add{
        [&](bool* flag) { return app.add_flag(option.names, *flag, option.help); },
        [&](std::optional<std::string>* value) {
            const auto store = [option, value](const std::string& text) {
                require_value(option, text);
                *value = text;
            };
            CLI::Option* added = app.add_option_function<std::string>(option.names, store, option.help);
            return option.names.starts_with('-') ? added->take_last() : added;
        },
        [&](std::vector<std::string>* values) {
            // Each use of a repeatable option takes one value, so that it swallows no positional argument.
            return app.add_option(option.names, *values, option.help)->allow_extra_args(!option.names.starts_with('-'));
        }};
    CLI::Option* declared = std::visit(add, option.target)->type_name(option.value_name)->required(option.required);
    if (!option.choices.empty()) {
        declared->transform([option](const std::string& text) {
            require_value(option, text);
            return one_of_choices(option, text);
        });
    }
}

std::vector<std::string> known_words(const CLI::App& app) {
    std::vector<std::string> known;
    for (const CLI::App* scope = &app; scope != nullptr; scope = scope->get_parent()) {
        for (const CLI::Option* option : scope->get_options()) {
            for (const std::string& name : option->get_lnames()) {
                known.push_back("--" + name);
            }
        }
    }
    for (const CLI::App* command : app.get_subcommands({})) {
        known.push_back(command->get_name());
    }
    return known;
}

Error usage_error(const CLI::App& app, const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    const CLI::App& scope = chosen.empty() ? app : *chosen.front();
    const std::string help = fmt::format("see 'gpuvm {}--help'", chosen.empty() ? "" : scope.get_name() + " ");
    if (const std::vector<std::string> extras = app.remaining(true); !extras.empty()) {
        const std::string& word = extras.front();
        const char* kind = chosen.empty() ? "unknown command" : "unexpected argument";
        return {codes::usage, fmt::format("{} '{}'", word.starts_with('-') ? "unknown option" : kind, word), "",
                suggest(split(word, '=').front(), known_words(scope), help)};
    }
    return {codes::usage, chosen.empty() && error.get_name() == "RequiredError" ? "no command given" : error.what(), "",
            help};
}

} // namespace

Command* named_command(const std::vector<std::string>& arguments, const std::vector<CommandPtr>& commands) {
    const std::vector<Option> globals = GlobalArguments().options();
    for (std::size_t at = 0; at < arguments.size(); ++at) {
        const std::string& word = arguments[at];
        const auto takes_value = [&](const Option& option) {
            return !option.value_name.empty() && has(split(option.names, ','), word);
        };
        at += std::ranges::any_of(globals, takes_value) ? 1U : 0U;
        for (const CommandPtr& command : word.starts_with('-') ? std::span<const CommandPtr>() : commands) {
            if (command->syntax().name == word) {
                return command.get();
            }
        }
    }
    return nullptr;
}

std::optional<std::string> parse_command_line(std::vector<std::string> arguments, GlobalArguments& globals,
                                              const std::vector<CommandPtr>& commands) {
    CLI::App app("Gives NVIDIA GPUs to libvirt domains, and proves that they work there.", "gpuvm");
    app.require_subcommand(1)->fallthrough();
    app.set_version_flag("--version", "gpuvm " GPUVM_VERSION);
    for (const Option& option : globals.options()) {
        declare(app, option);
    }
    Command* named = named_command(arguments, commands);
    for (const CommandPtr& command : commands) {
        const Syntax syntax = command->syntax();
        CLI::App* parser = app.add_subcommand(syntax.name, syntax.summary);
        parser->footer("'gpuvm --help' lists the options that every command takes.");
        if (command.get() != named) { // The other commands' options would only delay the start.
            continue;
        }
        for (const Option& option : syntax.options) {
            declare(*parser, option);
        }
        if (const auto end = std::ranges::find(arguments, "--"); syntax.rest != nullptr && end != arguments.end()) {
            syntax.rest->assign(end + 1, arguments.end());
            arguments.erase(end, arguments.end());
        }
    }
    // CLI11 would take the next word for its value, and that may be --dry-run.
    for (auto word = arguments.begin(); word != arguments.end() && *word != "--"; ++word) {
        if (word->starts_with("--") && word->find('=') + 1 == word->size()) {
            require_value({word->substr(0, word->size() - 1), {}, "", ""}, "");
        }
    }
    try {
        app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::CallForHelp&) {
        return app.help();
    } catch (const CLI::CallForVersion& version) {
        return std::string(version.what()) + "\n";
    } catch (const CLI::ParseError& error) {
        throw usage_error(app, error);
    }
    if (named == nullptr || named->syntax().name != app.get_subcommands().front()->get_name()) {
        throw Error(codes::usage, "the command is not clear", "", "put it before the options");
    }
    return std::nullopt;
}

} // namespace gpuvm::cli
