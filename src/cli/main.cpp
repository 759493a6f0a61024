#include "cli/forward.hpp"
#include "cli/options/parser.hpp"
#include "cli/output/console.hpp"
#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/detached_worker.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/virt/connection.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace gpuvm::cli {
namespace {

/// If a standard stream is closed, the next file would get its number, and with it the output.
void fill_standard_streams() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (fcntl(stream, F_GETFD) < 0) {
            open("/dev/null", O_RDWR); // NOLINT(*-cloexec-open): a standard stream
        }
    }
}

log::Level log_level(const GlobalArguments& globals) {
    if (globals.verbose) {
        return log::Level::debug;
    }
    if (globals.quiet) {
        return log::Level::quiet;
    }
    return isatty(STDERR_FILENO) == 1 ? log::Level::progress : log::Level::phase;
}

CommandContext command_context_of(const GlobalArguments& globals) {
    CommandContext context{globals.uri()};
    const auto add = [&](const char* option, const auto& value) {
        if (value) {
            context.gpuvm_options.insert(context.gpuvm_options.end(), {option, std::string(*value)});
        }
    };
    add("--connect", globals.connect);
    add("--config", globals.config);
    add("--state-dir", globals.state_dir);
    return context;
}

int run(const std::vector<std::string>& arguments) {
    GlobalArguments globals;
    std::optional<DetachedWorker> worker;
    const std::vector<CommandPtr> commands = all_commands();
    Command* command = named_command(arguments, commands);
    try {
        if (const auto text = parse_command_line(arguments, globals, commands)) {
            return write_all(STDOUT_FILENO, *text) ? 0 : static_cast<int>(Exit::refused);
        }
        log::set_level(log_level(globals));
        set_command_context(command_context_of(globals));
        const Console console(globals.json, globals.quiet, command);
        const auto timeout = duration_argument(globals.timeout, "--timeout");
        const bool follows_uri = globals.connect || (!command->is_for_this_machine() && !globals.host_file);
        if (const auto remote = follows_uri ? RemoteUri::parse(globals.uri()) : std::nullopt) {
            const Watchdog watchdog({.timeout = timeout,
                                     .give_up = [&](const Error& error) { console.finish(error); },
                                     .report_stuck = {}});
            return forward(*remote, globals, command->syntax());
        }
        if (dynamic_cast<const ChangingCommand*>(command) != nullptr) {
            worker.emplace();
        }
        const Watchdog watchdog(
            {.timeout = timeout,
             .parent = worker ? worker->parent() : -1,
             .give_up = [&](const Error& error) { console.finish(error); },
             .report_stuck = [&](const Error& error) { worker.value().dismiss_parent(console.report(error)); }});
        if (follows_uri && !globals.host_file) {
            virt::require_local_even_by_alias(globals.uri());
        }
        console.finish(command->run(globals.context()));
    } catch (const std::exception& exception) {
        // The parser may have stopped before it got to --json.
        const bool json = globals.json || std::ranges::find(arguments, "--json") < std::ranges::find(arguments, "--");
        Console(json, globals.quiet, command).finish(to_error(exception));
    }
}

} // namespace
} // namespace gpuvm::cli

int main(int argc, char** argv) {
    gpuvm::cli::fill_standard_streams();
    (void)std::signal(SIGPIPE, SIG_IGN);
    (void)std::signal(SIGCHLD, SIG_DFL); // A caller that ignores it would leave no child to wait for.
    return gpuvm::cli::run({argv + 1, argv + argc});
}
