#pragma once

#include "cli/command.hpp"

/// Arguments that several commands have.
namespace gpuvm::cli {

/// Throws `usage`. `name` is the option's.
[[nodiscard]] std::optional<Duration> duration_argument(const std::optional<std::string>& text, std::string_view name);

/// Takes a value of --env. A bare name passes on gpuvm's own value, if it has one. Throws `usage`.
void add_variable(std::map<std::string, std::string>& environment, const std::string& text);

[[nodiscard]] Option domain_option(std::optional<std::string>& target, bool required = true);

class DeviceArguments {
public:
    [[nodiscard]] Option gpus_option(bool required = true);
    [[nodiscard]] Option with_option();
    [[nodiscard]] Option no_switches_option();
    [[nodiscard]] Selectors selectors() const;

private:
    std::vector<std::string> gpus_;
    std::vector<std::string> companions_;
    bool no_switches_ = false;
};

/// Those of `attach` and `render` that shape the definition.
class GuestArguments {
public:
    void declare(Syntax& syntax);
    /// Throws `usage`, also if there is neither a GPU nor a port to add.
    [[nodiscard]] GuestOptions options(const Selectors& selectors, bool chooses_gpus = false) const;

private:
    std::string command_;
    GuestOptions options_;
    std::optional<std::string> ports_;
    std::optional<std::string> rom_;
};

class ChangeArguments {
public:
    [[nodiscard]] Option dry_run_option();
    [[nodiscard]] Option force_option();
    [[nodiscard]] Option wait_option();
    [[nodiscard]] ChangeOptions options(const Context& context) const;

private:
    bool dry_run_ = false;
    std::vector<std::string> forced_;
    std::optional<std::string> wait_;
};

/// The options that go before or after any command.
struct GlobalArguments {
    std::optional<std::string> connect;
    std::optional<std::string> config;
    std::optional<std::string> state_dir;
    std::optional<std::string> host_file;
    std::optional<std::string> timeout;
    bool json = false;
    bool verbose = false;
    bool quiet = false;

    [[nodiscard]] std::vector<Option> options();
    [[nodiscard]] std::string uri() const;
    /// Reads the configuration.
    [[nodiscard]] Context context() const;
};

} // namespace gpuvm::cli
