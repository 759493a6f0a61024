#include "cli/output/console.hpp"

#include "cli/output/text_output.hpp"
#include "gpuvm/base/log.hpp"

#include <unistd.h>

#include <mutex>

namespace gpuvm::cli {
namespace {

bool wants_colour(int stream) {
    const char* refusal = std::getenv("NO_COLOR");
    const char* terminal = std::getenv("TERM");
    return isatty(stream) == 1 && (refusal == nullptr || *refusal == '\0') &&
           (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void tell(const Finding& finding) {
    (void)write_all(STDERR_FILENO, to_text(finding, wants_colour(STDERR_FILENO)));
}

Exit last_word(const std::function<Exit()>& speak) {
    static std::mutex speaking;
    static std::optional<Exit> said;
    const std::lock_guard lock(speaking);
    said = said ? *said : speak();
    return *said;
}

} // namespace

// No destructors of statics: a libvirt call that has hung, or its event loop, may still be running.
void Console::finish(const Result& result) const {
    _exit(static_cast<int>(last_word([&] { return say(result); })));
}

void Console::finish(const Error& error) const {
    _exit(static_cast<int>(report(error)));
}

Exit Console::report(const Error& error) const {
    return last_word([&] {
        const auto result = command_ != nullptr ? command_->account_for(error) : std::nullopt;
        return result ? say(*result)
                      : conclude(json_ ? to_json_text(error) : "", error.all_findings(), error.exit(), error.exit());
    });
}

Exit Console::say(const Result& result) const {
    const auto* job = std::get_if<JobReport>(&result);
    // A change has been made, whether or not its report arrives.
    const Exit if_unwritten = std::holds_alternative<ChangeReport>(result) ? Exit::ok : codes::system_error.exit;
    const Exit exit =
        conclude(json_ ? to_json_text(result) : to_text(result, wants_colour(STDOUT_FILENO)),
                 std::holds_alternative<DoctorReport>(result) ? std::vector<Finding>() : findings_of(result),
                 exit_of(result), job != nullptr ? static_cast<Exit>(JobReport::failed) : if_unwritten);
    if (job != nullptr && !json_) {
        (void)write_all(STDERR_FILENO, kept_text(*job));
    }
    return exit;
}

Exit Console::conclude(const std::string& output, const std::vector<Finding>& findings, Exit exit,
                       Exit if_unwritten) const {
    log::status("");
    // A reader that has seen enough, such as head, is no failure. A full disk under `render > file` is.
    if (!write_all(STDOUT_FILENO, output) && errno != EPIPE) {
        tell(errno_error("write to standard output").finding());
        exit = exit == Exit::ok ? if_unwritten : exit;
    }
    for (const Finding& finding : json_ ? std::vector<Finding>() : findings) {
        if (finding.severity == Severity::error || !quiet_) {
            tell(finding);
        }
    }
    return exit;
}

} // namespace gpuvm::cli
