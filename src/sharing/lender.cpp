#include "gpuvm/sharing/lender.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::sharing {
namespace {

/// ssh can pass a host's or a user's name to a shell, in a ProxyCommand.
bool is_plain_name(std::string_view name, std::string_view punctuation) {
    return !name.empty() && name.front() != '-' && std::ranges::all_of(name, [&](char letter) {
        return std::isalnum(static_cast<unsigned char>(letter)) != 0 || contains(punctuation, {&letter, 1});
    });
}

} // namespace

std::vector<std::string> Lender::ssh_arguments() const {
    std::vector<std::string> arguments;
    if (!user.empty()) {
        arguments.insert(arguments.end(), {"-l", user});
    }
    if (port) {
        arguments.insert(arguments.end(), {"-p", std::to_string(*port)});
    }
    arguments.insert(arguments.end(), {"--", host});
    return arguments;
}

Lender parse_lender(std::string_view uri) {
    const auto expect = [&](bool condition, std::string_view problem) {
        if (!condition) {
            throw Error(codes::usage, fmt::format("the URI '{}' {}", printable(uri), problem), "",
                        "write it like qemu+ssh://root@host/system, and put keys and other settings of ssh in "
                        "/root/.ssh/config");
        }
    };
    constexpr std::string_view transport = "+ssh://";
    const std::size_t driver_end = uri.find(transport);
    expect(driver_end != std::string_view::npos && is_plain_name(uri.substr(0, driver_end), ""), "does not use ssh");
    expect(!contains(uri, "?"), "has parameters, which a share does not use");
    std::string_view rest = uri.substr(driver_end + transport.size());
    rest = rest.substr(0, rest.find('/'));

    Lender lender;
    if (const std::size_t at = rest.find('@'); at != std::string_view::npos) {
        lender.user = rest.substr(0, at);
        expect(is_plain_name(lender.user, "-_."), "has no valid user name");
        rest.remove_prefix(at + 1);
    }
    if (const std::size_t colon = rest.rfind(':'); colon != std::string_view::npos && !rest.ends_with(']')) {
        lender.port = parse_number<std::uint16_t>(rest.substr(colon + 1));
        expect(lender.port.value_or(0) != 0, "has no valid port");
        rest = rest.substr(0, colon);
    }
    const bool is_ipv6 = rest.starts_with('[') && rest.ends_with(']');
    lender.host = is_ipv6 ? rest.substr(1, rest.size() - 2) : rest;
    expect(is_plain_name(lender.host, is_ipv6 ? ":." : "-_."), "has no valid host name");
    return lender;
}

} // namespace gpuvm::sharing
