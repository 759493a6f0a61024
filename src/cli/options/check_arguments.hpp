#pragma once

#include "cli/command.hpp"
#include "gpuvm/verify/criteria.hpp"

namespace gpuvm::cli {

/// The options that choose checks, and what to hold their results against.
class CheckArguments {
public:
    void declare(Syntax& syntax, protocol::Level default_level);
    [[nodiscard]] Option force_option();
    [[nodiscard]] bool are_given() const;
    /// `needs` count beside those of --require. Reads the baseline. Throws `usage`.
    [[nodiscard]] Criteria criteria(const Config& config, const std::vector<Requirement>& needs = {}) const;

private:
    void choose_checks(Criteria& criteria) const;

    protocol::Level default_level_ = protocol::Level::standard;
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
