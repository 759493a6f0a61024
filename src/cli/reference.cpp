// Writes the reference from the commands' own descriptions, which --help prints too.
// usage: gpuvm-reference FOLDER, for reference.md and the man pages

#include "cli/options/arguments.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::cli {
namespace {

std::string replaced(std::string_view text, const std::map<char, std::string_view>& replacements) {
    std::string result;
    for (const char letter : text) {
        const auto found = replacements.find(letter);
        result += found != replacements.end() ? std::string(found->second) : std::string(1, letter);
    }
    return result;
}

std::string roff(std::string_view text) {
    return "\\&" + replaced(text, {{'\\', "\\e"}, {'-', "\\-"}, {'\'', "\\(aq"}});
}

/// "-c, --connect URI", or "GPU".
std::string term_of(const Option& option) {
    std::string term = replaced(option.names, {{',', ", "}});
    if (!term.starts_with('-')) {
        std::ranges::transform(term, term.begin(), [](unsigned char letter) { return std::toupper(letter); });
    }
    return option.value_name.empty() ? term : term + " " + option.value_name;
}

std::string synopsis_of(const Syntax& syntax) {
    std::string text = "gpuvm " + syntax.name + " [OPTION...]";
    for (const Option& option : syntax.options) {
        if (!option.names.starts_with('-')) {
            const bool repeats = std::holds_alternative<std::vector<std::string>*>(option.target);
            const std::string term = term_of(option) + (repeats ? "..." : "");
            text += option.required ? " " + term : " [" + term + "]";
        }
    }
    return text + (syntax.rest != nullptr ? " -- WORD..." : "");
}

std::string markdown_table(const std::vector<Option>& options) {
    std::string text = options.empty() ? "" : "\n| Argument | Meaning |\n|---|---|\n";
    for (const Option& option : options) {
        text += fmt::format("| `{}` | {} |\n", term_of(option), replaced(option.help, {{'|', "\\|"}, {'<', "\\<"}}));
    }
    return text;
}

std::string man_options(const std::vector<Option>& options) {
    std::string text = options.empty() ? "" : ".SH OPTIONS\n";
    for (const Option& option : options) {
        text += fmt::format(".TP\n.B {}\n{}\n", roff(term_of(option)), roff(option.help));
    }
    return text;
}

std::string man_head(const std::string& name, std::string_view summary, const std::string& synopsis) {
    return fmt::format(".TH {} 1 \"\" \"gpuvm " GPUVM_VERSION "\"\n.SH NAME\n{} \\- {}\n.SH SYNOPSIS\n.B {}\n", name,
                       name, roff(summary), roff(synopsis));
}

constexpr const char* man_tail = R"(.SH EXIT STATUS
0 done, or already so; 1 a fault was found; 2 bad input; 3 refused; 4 busy, and worth a retry; 5 failed and rolled back;
6 failed and not rolled back; 7 libvirt or the guest is out of reach.
.B run
exits with its job's status, with 124 on a time-out, and with 125 if gpuvm fails.
.SH FILES
.TP
.I /etc/gpuvm/config.json
The configuration.
.TP
.I /var/lib/gpuvm
What gpuvm has bound, its jobs, and what it knows of cards and guests.
.SH SEE ALSO
.BR virsh (1),
and the manual in
.IR share/doc/gpuvm .
)";

void write_reference(const Path& folder) {
    const std::vector<Option> globals = GlobalArguments().options();
    std::string markdown = "# Reference\n\nThe build writes this page from what `--help` prints. Every command takes "
                           "these options.\n" +
                           markdown_table(globals);
    std::string main_page = man_head("gpuvm", "give NVIDIA GPUs to libvirt domains, and prove that they work there",
                                     "gpuvm [OPTION...] COMMAND [ARGUMENT...]") +
                            ".SH COMMANDS\n";
    for (const CommandPtr& command : all_commands()) {
        const Syntax syntax = command->syntax();
        const std::string page = "gpuvm-" + syntax.name;
        markdown += fmt::format("\n## {}\n\n{}.\n\n    {}\n{}", syntax.name, syntax.summary, synopsis_of(syntax),
                                markdown_table(syntax.options));
        main_page += fmt::format(".TP\n.BR {} (1)\n{}.\n", roff(page), roff(syntax.summary));
        replace_file(
            folder / (page + ".1"),
            man_head(page, syntax.summary, synopsis_of(syntax)) + man_options(syntax.options) +
                ".SH SEE ALSO\n.BR gpuvm (1),\nfor the options that every command takes, and its exit status.\n",
            0644);
    }
    replace_file(folder / "gpuvm.1", main_page + man_options(globals) + man_tail, 0644);
    replace_file(folder / "reference.md", markdown, 0644);
}

} // namespace
} // namespace gpuvm::cli

int main(int argc, char** argv) {
    if (argc != 2) {
        return 2;
    }
    std::filesystem::create_directories(argv[1]);
    gpuvm::cli::write_reference(argv[1]);
    return 0;
}
