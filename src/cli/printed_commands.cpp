#include "cli/printed_commands.hpp"

namespace gpuvm::cli {
namespace {

constexpr const char* caller_uri_variable = "GPUVM_CALLER_URI";
constexpr const char* caller_config_variable = "GPUVM_CALLER_CONFIG";
constexpr const char* caller_host_file_variable = "GPUVM_CALLER_HOST_FILE";

std::optional<std::string> variable_or(const char* name, const std::optional<std::string>& fallback) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : fallback;
}

/// Returns the URI that a printed gpuvm command needs as --connect, or nothing if it needs none.
std::optional<std::string> uri_to_repeat(const CommandLine& line) {
    const GlobalArguments& globals = line.globals();
    if (globals.connect) {
        return globals.connect;
    }
    // LIBVIRT_DEFAULT_URI may have been set for this one command, and sudo drops it. So its value is spelled out,
    // unless this command has ignored it.
    const bool uses_uri = line.follows_uri() || line.syntax().named_domain();
    const std::string uri = default_uri();
    return uses_uri && uri != system_uri ? std::optional(uri) : std::nullopt;
}

} // namespace

CommandContext printed_command_context(const CommandLine& line) {
    const GlobalArguments& globals = line.globals();
    const auto uri = variable_or(caller_uri_variable, uri_to_repeat(line));
    CommandContext context{uri ? *uri : globals.uri()};
    const auto add = [&](const char* option, const std::optional<std::string>& value) {
        if (value) {
            context.gpuvm_options.insert(context.gpuvm_options.end(), {option, *value});
        }
    };
    add("--connect", uri);
    add("--config", variable_or(caller_config_variable, globals.config));
    add("--state-dir", globals.state_dir);
    // Without --host-file, a command that was printed for a host dump would change this machine.
    add("--host-file", variable_or(caller_host_file_variable, globals.host_file));
    return context;
}

std::map<std::string, std::string> caller_variables(const GlobalArguments& globals) {
    std::map<std::string, std::string> variables{{caller_uri_variable, globals.uri()}};
    if (globals.config) {
        variables[caller_config_variable] = *globals.config;
    }
    if (globals.host_file) {
        variables[caller_host_file_variable] = *globals.host_file;
    }
    return variables;
}

} // namespace gpuvm::cli
