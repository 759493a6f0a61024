#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuvm::sharing {

/// The other host that has a share's cards, as the service logs in to it. root's ssh_config decides all the rest.
struct Lender {
    /// Neither this text nor `user` has a character that a shell or ssh would interpret.
    std::string host;
    /// It is empty if the URI names no user.
    std::string user = {};
    std::optional<std::uint16_t> port = {};

    /// Returns the arguments of ssh that name this login, such as "-l", "root", "--" and "gpu7".
    [[nodiscard]] std::vector<std::string> ssh_arguments() const;
};

/// Parses a record's `from`, such as qemu+ssh://root@gpu7:2222/system. Throws `usage`.
[[nodiscard]] Lender parse_lender(std::string_view uri);

} // namespace gpuvm::sharing
