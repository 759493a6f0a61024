#include "cli/options/parser.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <algorithm>

namespace gpuvm::cli {
namespace {

using Words = std::vector<std::string>;

const Option* option_named(const std::vector<Option>& options, const std::string& word) {
    const auto found =
        std::ranges::find_if(options, [&](const Option& one) { return has(split(one.names, ','), word); });
    return found != options.end() && word.starts_with('-') ? &*found : nullptr;
}

/// That of the word after `before`. Null if there is none left.
const Option* option_after(const Words& before, const std::vector<Option>& options, GlobalArguments& globals) {
    std::vector<const Option*> positional;
    for (const Option& option : options) {
        if (!option.names.starts_with('-')) {
            positional.push_back(&option);
        }
    }
    const Option* open = nullptr;
    std::size_t plain_words = 0;
    for (const std::string& word : before) {
        if (open != nullptr) {
            globals.connect = open->names.ends_with("--connect") ? word : globals.connect;
            open = nullptr;
        } else if (const Option* named = option_named(options, word)) {
            open = named->value_name.empty() ? nullptr : named;
        } else {
            plain_words += word.starts_with('-') ? 0U : 1U;
        }
    }
    if (open != nullptr || plain_words == 0 || positional.empty()) {
        return open;
    }
    // The first plain word is the command, and only a last argument can be a list.
    const bool repeats = std::holds_alternative<Words*>(positional.back()->target);
    return plain_words <= positional.size() ? positional[plain_words - 1] : (repeats ? positional.back() : nullptr);
}

Words values_of(const Option& option, const Sources& sources) {
    Words values = option.choices;
    if (option.meaning == Meaning::domain || option.meaning == Meaning::gpu) {
        virt::require_local(sources.uri); // A key press must not open a connection to another host.
    }
    if (option.meaning == Meaning::domain) {
        for (const virt::Domain& domain : virt::Connection(sources.uri, virt::Access::read_only).domains()) {
            values.push_back(domain.name());
        }
    } else if (option.meaning == Meaning::gpu) {
        for (const Card& card : observe(sources, {}).host.cards()) {
            values.push_back(card.gpu.str().substr(card.gpu.domain == 0 ? 5 : 0));
        }
    }
    return values;
}

Words candidates(const Words& before, const std::string& word) {
    const std::vector<CommandPtr> commands = all_commands();
    Command* command = named_command(before, commands);
    GlobalArguments globals;
    std::vector<Option> options = command != nullptr ? command->syntax().options : std::vector<Option>();
    std::ranges::copy(globals.options(), std::back_inserter(options));
    const Option* option = option_after(before, options, globals);
    const bool is_value = option != nullptr && option->names.starts_with('-');

    Words found;
    if (word.starts_with('-') && !is_value) {
        for (const Option& one : options) {
            const std::vector<std::string_view> names = split(one.names, ',');
            std::ranges::copy_if(Words(names.begin(), names.end()), std::back_inserter(found),
                                 [](const std::string& name) { return name.starts_with("--"); });
        }
    } else if (option != nullptr) {
        found = values_of(*option, globals.context().sources);
    } else if (command == nullptr) {
        std::ranges::transform(commands, std::back_inserter(found), [](const auto& one) { return one->syntax().name; });
    }
    return found;
}

class Complete : public Command {
public:
    Syntax syntax() override {
        return {"complete", "Print what may stand for the last of the words after --, for a shell", {}, &words_};
    }

    [[nodiscard]] bool is_for_this_machine() const override { return true; }

    [[nodiscard]] Result run(const Context& /*context*/) const override {
        Completions completions;
        if (words_.empty()) {
            return completions;
        }
        const Words before(words_.begin(), words_.end() - 1);
        if (!has(before, "--")) {
            completions.words = candidates(before, words_.back());
        }
        std::erase_if(completions.words, [&](const std::string& one) { return !one.starts_with(words_.back()); });
        std::ranges::sort(completions.words);
        return completions;
    }

private:
    Words words_;
};

} // namespace

CommandPtr complete_command() {
    return std::make_unique<Complete>();
}

} // namespace gpuvm::cli
