#pragma once

#include "gpuvm/base/file.hpp"

#include <cstdint>

namespace gpuvm {

/// How the folders start that hold another machine's files while a command runs for it.
inline constexpr std::string_view forwarded_folder_prefix = "/tmp/gpuvm-forwarded.";

/// How to log in. What is unset is left to ssh and its configuration.
struct Login {
    std::optional<std::string> address = {};
    std::optional<std::string> user = {};
    std::optional<std::uint16_t> port = {};
    std::optional<std::string> identity = {};
    std::optional<std::string> jump = {};

    /// These settings, with the gaps filled from `fallback`.
    [[nodiscard]] Login over(const Login& fallback) const;
    /// What is wrong, if a setting could be taken for an option of ssh, or reach a shell through ProxyCommand.
    [[nodiscard]] std::optional<std::string> problem() const;

    bool operator==(const Login&) const = default;
};

/// "[user@]host[:port]" or "ssh://[user@]host[:port]". Throws `usage`.
[[nodiscard]] Login parse_destination(std::string_view text);
/// Throws `usage`.
[[nodiscard]] std::uint16_t parse_port(std::string_view text);

} // namespace gpuvm
