#include "cli/options/corrected_command.hpp"

#include "cli/options/global_arguments.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {

CorrectedCommand::CorrectedCommand(const Words& words) {
    for (const std::string& word : words) {
        replacements_.push_back({word});
    }
}

CorrectedCommand& CorrectedCommand::replace(std::size_t index, Words replacement) {
    replacements_.at(index) = std::move(replacement);
    return *this;
}

CorrectedCommand& CorrectedCommand::insert_before(std::size_t index, const std::string& word) {
    Words& words = replacements_.at(index);
    words.insert(words.begin(), word);
    return *this;
}

CorrectedCommand& CorrectedCommand::move_before(std::size_t from, std::size_t to) {
    const std::string word = replacements_.at(from).at(0);
    return remove(from).insert_before(to, word);
}

std::string CorrectedCommand::fix(std::string_view advice) const {
    // The words hold the user's options already, so gpuvm_command would repeat them. Only the variable is added, since
    // the user may have set it for this one command.
    const std::string uri = default_uri();
    std::string command = uri == system_uri ? "gpuvm" : fmt::format("LIBVIRT_DEFAULT_URI={} gpuvm", shell_quote(uri));
    for (const Words& words : replacements_) {
        for (const std::string& word : words) {
            command += " " + shell_quote(word);
        }
    }
    return fmt::format("{}; run: {}", advice, command);
}

} // namespace gpuvm::cli
