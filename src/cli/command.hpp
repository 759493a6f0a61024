#pragma once

#include "cli/options/config.hpp"
#include "cli/output/result.hpp"

namespace gpuvm::cli {

/// What a value stands for, where that matters to completion or to a command for another host.
enum class Meaning {
    plain,
    domain,
    gpu,
    /// Files of this machine.
    input,
    output,
    copy_in,
    copy_out,
    copy_out_optional,
    /// NAME=VALUE, or the NAME of one of gpuvm's own.
    variable,
};

/// A flag, an option or a positional argument, and where its value goes.
struct Option {
    /// "-c,--connect", or a bare word for a positional argument.
    std::string names;
    std::variant<bool*, std::optional<std::string>*, std::vector<std::string>*> target;
    /// Such as "URI". Empty for a flag or a positional argument.
    std::string value_name;
    std::string help;
    bool required = false;
    Meaning meaning = Meaning::plain;
    /// If there are any, the parser takes no other value.
    std::vector<std::string> choices = {};
};

struct Syntax {
    std::string name;
    std::string summary;
    std::vector<Option> options;
    /// Where the words after "--" go, for a command that passes them on.
    std::vector<std::string>* rest = nullptr;
};

/// What the global options and the configuration come to.
struct Context {
    Config config;
    Sources sources;
    /// By --connect.
    bool names_connection = false;
    bool json = false;
};

/// A command describes its options as data, which keeps the parser's heavy header in one file.
class Command {
public:
    Command() = default;
    Command(const Command&) = delete;
    Command& operator=(const Command&) = delete;
    virtual ~Command() = default;

    [[nodiscard]] virtual Syntax syntax() = 0;
    [[nodiscard]] virtual Result run(const Context& context) const = 0;
    /// LIBVIRT_DEFAULT_URI does not send it to another host.
    [[nodiscard]] virtual bool is_for_this_machine() const { return false; }
    /// For a command whose failures are results too. It may be called from another thread, and before the options are
    /// all there.
    [[nodiscard]] virtual std::optional<Result> account_for(const Error& /*error*/) const { return std::nullopt; }
};

/// One that may change the host. It runs in a DetachedWorker.
class ChangingCommand : public Command {};

using CommandPtr = std::unique_ptr<Command>;

[[nodiscard]] CommandPtr list_command();
[[nodiscard]] CommandPtr show_command();
[[nodiscard]] CommandPtr topology_command();
[[nodiscard]] CommandPtr doctor_command();
[[nodiscard]] CommandPtr attach_command();
[[nodiscard]] CommandPtr detach_command();
[[nodiscard]] CommandPtr bind_command();
[[nodiscard]] CommandPtr unbind_command();
[[nodiscard]] CommandPtr render_command();
[[nodiscard]] CommandPtr verify_command();
[[nodiscard]] CommandPtr prepare_command();
[[nodiscard]] CommandPtr run_command();
[[nodiscard]] CommandPtr recover_command();
[[nodiscard]] CommandPtr quarantine_command();
[[nodiscard]] CommandPtr dump_host_command();
[[nodiscard]] CommandPtr guard_command();
[[nodiscard]] CommandPtr complete_command();

/// In the order of --help.
[[nodiscard]] std::vector<CommandPtr> all_commands();

} // namespace gpuvm::cli
