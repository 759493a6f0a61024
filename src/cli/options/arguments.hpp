#pragma once

#include "cli/command.hpp"

/// The arguments that name a domain and its devices, and the options that control a change. Several commands have them.
namespace gpuvm::cli {

/// Parses the value of the option `name` as a duration. Returns nothing if the option was not given. Throws `usage`.
[[nodiscard]] std::optional<Duration> duration_argument(const std::optional<std::string>& text, std::string_view name);

/// Returns the `usage` error for two options that exclude each other.
[[nodiscard]] Error conflicting_options(std::string_view first, std::string_view second);

/// Whether the user must give a positional argument.
enum class Presence { required, optional };

[[nodiscard]] Option domain_argument(std::optional<std::string>& target, Presence presence);

/// The arguments that name GPUs, and other PCI devices that move together with them.
class DeviceArguments {
public:
    /// Returns the positional argument GPU.
    [[nodiscard]] Option gpu_argument(Presence presence);
    /// Returns the option --gpu, for a command that has no positional argument GPU.
    [[nodiscard]] Option gpu_option(std::string_view help);
    [[nodiscard]] Option with_option();
    /// Returns the options --with and --no-switches.
    [[nodiscard]] OptionGroup other_devices_group();
    /// Returns the GPUs as the user has typed them.
    [[nodiscard]] const Words& gpu_words() const { return gpus_; }
    [[nodiscard]] bool has_other_devices() const { return !other_devices_.empty(); }
    /// Throws `bad-address` if a value is neither a PCI address nor a PCI ID.
    [[nodiscard]] Selectors selectors() const;

private:
    Words gpus_;
    Words other_devices_;
    bool no_switches_ = false;
};

/// The options that control how a command changes the host: --dry-run, --force and --wait.
class ChangeArguments {
public:
    [[nodiscard]] Option dry_run_option();
    [[nodiscard]] Option force_option();
    [[nodiscard]] Option
    wait_option(std::string_view help = "Wait this long, such as 90s or 2h, for GPUs that a process "
                                        "or another domain is using. Default: do not wait.");
    [[nodiscard]] bool is_dry_run() const { return dry_run_; }
    /// Throws `usage` if a value is not valid.
    [[nodiscard]] ChangeOptions options(const Context& context) const;

private:
    bool dry_run_ = false;
    Words forced_;
    std::optional<std::string> wait_;
};

} // namespace gpuvm::cli
