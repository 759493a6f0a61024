#include "gpuvm/base/commands.hpp"

#include "gpuvm/base/text.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

CommandContext& command_context() {
    static CommandContext context;
    return context;
}

std::string quoted_words(const std::vector<std::string>& words) {
    std::string text;
    for (const std::string& word : words) {
        text += " " + shell_quote(word);
    }
    return text;
}

} // namespace

void set_command_context(CommandContext context) {
    command_context() = std::move(context);
}

std::string gpuvm_command(const std::vector<std::string>& words) {
    const std::vector<std::string>& options = command_context().gpuvm_options;
    std::vector<std::string> all = words;
    all.insert(std::ranges::find(all, "--"), options.begin(), options.end());
    return "gpuvm" + quoted_words(all);
}

std::string virsh_command(const std::vector<std::string>& words) {
    return "virsh -c " + shell_quote(command_context().uri) + quoted_words(words);
}

bool virsh_reads_as_name(const std::string& name) {
    constexpr std::size_t uuid_length = 36;
    const bool reads_as_id = name.find_first_not_of("0123456789+ \t") == std::string::npos;
    const bool reads_as_uuid =
        name.size() == uuid_length && name.find_first_not_of("0123456789abcdefABCDEF- ") == std::string::npos;
    return !reads_as_id && !reads_as_uuid && !name.starts_with('-') && printable(name) == name;
}

std::string virsh_domain(const std::string& name, const std::string& uuid) {
    return virsh_reads_as_name(name) ? name : uuid;
}

std::string gpuvm_domain(const std::string& name, const std::string& uuid) {
    return name.starts_with('-') || printable(name) != name ? uuid : name;
}

} // namespace gpuvm
