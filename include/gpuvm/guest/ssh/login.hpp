#pragma once

#include "gpuvm/base/file.hpp"

#include <cstdint>

/// The address, account and key of an SSH login.
namespace gpuvm {

/// The start of the path of the temporary folder in which a host keeps the files of a forwarded command.
inline constexpr std::string_view forwarded_folder_prefix = "/tmp/gpuvm-forwarded.";

/// How to log in. ssh and its configuration decide each setting that is not set here.
struct Login {
    std::optional<std::string> address = {};
    std::optional<std::string> user = {};
    std::optional<std::uint16_t> port = {};
    std::optional<std::string> identity = {};
    std::optional<std::string> jump = {};

    /// Returns these settings, with each missing one taken from `fallback`.
    [[nodiscard]] Login with_defaults(const Login& fallback) const;
    /// Describes a setting that ssh could take for an option, or that could reach a shell through ProxyCommand. Returns
    /// nothing if all settings are safe.
    [[nodiscard]] std::optional<std::string> problem() const;

    bool operator==(const Login&) const = default;
};

/// Parses "[user@]host[:port]" or "ssh://[user@]host[:port]". Throws `usage`.
[[nodiscard]] Login parse_destination(std::string_view text);
/// Parses a TCP port. Throws `usage`.
[[nodiscard]] std::uint16_t parse_port(std::string_view text);

} // namespace gpuvm
