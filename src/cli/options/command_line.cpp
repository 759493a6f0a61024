#include "cli/options/command_line.hpp"

#include "cli/options/mistakes.hpp"
#include "cli/options/parser.hpp"

#include <algorithm>

namespace gpuvm::cli {

CommandLine::CommandLine(Words words) : words_(std::move(words)) {
    syntax_.groups.push_back(globals_.group());
    const std::vector<std::size_t> candidates = syntax_.positional_indexes(words_);
    if (std::ranges::none_of(candidates, [&](std::size_t index) { return select_command(index); })) {
        argument_indexes_ = candidates;
    }
}

bool CommandLine::select_command(std::size_t index) {
    CommandPtr command = find_command(words_[index]);
    if (!command) {
        return false;
    }
    Syntax syntax = command->syntax();
    syntax.groups.push_back(syntax_.groups.back());
    const std::vector<std::size_t> indexes = syntax.positional_indexes(words_);
    if (indexes.empty() || indexes.front() != index) {
        return false;
    }
    command_ = std::move(command);
    command_index_ = index;
    syntax_ = std::move(syntax);
    argument_indexes_.assign(indexes.begin() + 1, indexes.end());
    return true;
}

void CommandLine::parse() {
    Words arguments = words_;
    if (command_) {
        arguments.erase(arguments.begin() + static_cast<std::ptrdiff_t>(command_index_));
    }
    try {
        unparsed_words_ = parse_options(std::move(arguments), syntax_);
    } catch (const Error&) {
        // In `run vm ls -l`, the mistake is the missing "--", and not that -l lacks its value.
        require_job_separator(*this);
        throw;
    }
    // This comes before --help and --version are answered, since they may be meant for the job's command.
    require_job_separator(*this);
}

bool CommandLine::follows_uri() const {
    return globals_.connect || (!globals_.host_file && (!command_ || !command_->ignores_default_uri()));
}

} // namespace gpuvm::cli
