#include "gpuvm/cli/console.hpp"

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

} // namespace

void Console::finish(const Result& result) const {
    const auto* verdict = std::get_if<Verdict>(&result);
    conclude(json_ ? to_json_text(result) : to_text(result, wants_colour(STDOUT_FILENO)), findings_of(result),
             verdict != nullptr && !verdict->passed() ? Exit::fault : Exit::ok,
             !std::holds_alternative<ChangeReport>(result));
}

void Console::finish(const Error& error) const {
    conclude(json_ ? to_json_text(error) : "", findings_of(error), error.exit(), false);
}

void Console::conclude(const std::string& output, const std::vector<Finding>& findings, Exit exit,
                       bool output_is_the_point) const {
    static std::mutex last_word;
    last_word.lock();
    // A reader that has seen enough, such as head, is no failure. A full disk under `render > file` is.
    if (!write_all(STDOUT_FILENO, output) && errno != EPIPE) {
        const Error error = errno_error("write to standard output");
        tell(error.finding());
        exit = output_is_the_point && exit == Exit::ok ? error.exit() : exit;
    }
    for (const Finding& finding : json_ ? std::vector<Finding>() : findings) {
        if (finding.severity == Severity::error || !quiet_) {
            tell(finding);
        }
    }
    // No destructors of statics: a libvirt call that has hung, or its event loop, may still be running.
    _exit(static_cast<int>(exit));
}

} // namespace gpuvm::cli
