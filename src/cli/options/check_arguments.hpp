#pragma once

#include "cli/command.hpp"
#include "gpuvm/verify/criteria.hpp"

namespace gpuvm::cli {

/// The options of `verify` and `run` that choose the checks, and say what their results must meet.
class CheckArguments {
public:
    /// `default_level` applies if the user passes neither --level nor --check. It is `quick` or `standard`.
    explicit CheckArguments(protocol::Level default_level) : default_level_(default_level) {}

    /// Returns the options that say which checks run.
    [[nodiscard]] OptionGroup checks_group();
    /// Returns the options that say what the results must meet.
    [[nodiscard]] OptionGroup requirements_group();
    /// Returns the --force option of `verify`, which accepts other codes than the --force of a change.
    [[nodiscard]] Option force_option();
    /// Returns whether the user has passed an option that chooses checks or sets a requirement.
    [[nodiscard]] bool any_given() const;
    /// Parses the options, and reads the baseline file. `more_requirements` are added to those of --require.
    /// Throws `usage` if a value is not valid.
    [[nodiscard]] Criteria criteria(const Config& config, const std::vector<Requirement>& more_requirements = {}) const;

private:
    void choose_checks(Criteria& criteria) const;

    protocol::Level default_level_;
    std::optional<std::string> level_;
    std::vector<std::string> checks_;
    std::vector<std::string> skipped_;
    bool loopback_ = false;
    std::optional<std::string> duration_;
    std::optional<std::string> check_timeout_;
    std::vector<std::string> requirements_;
    std::optional<std::string> baseline_;
    std::optional<std::string> tolerance_;
    std::vector<std::string> forced_;
};

} // namespace gpuvm::cli
