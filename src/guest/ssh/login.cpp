#include "gpuvm/guest/ssh/login.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

bool has_only_safe_characters(std::string_view text, std::string_view punctuation) {
    return !text.empty() && text.front() != '-' && std::all_of(text.begin(), text.end(), [&](char letter) {
        return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
               punctuation.find(letter) != std::string_view::npos;
    });
}

template <typename T>
std::optional<T> first_set(const std::optional<T>& first, const std::optional<T>& second) {
    return first ? first : second;
}

} // namespace

Login Login::with_defaults(const Login& fallback) const {
    return {first_set(address, fallback.address), first_set(user, fallback.user), first_set(port, fallback.port),
            first_set(identity, fallback.identity), first_set(jump, fallback.jump)};
}

std::optional<std::string> Login::problem() const {
    if (address && !has_only_safe_characters(*address, "-_.:%")) {
        return fmt::format("'{}' is not a host name or an address", *address);
    }
    if (user && !has_only_safe_characters(*user, "-_.@+")) {
        return fmt::format("'{}' is not a user name", *user);
    }
    if (jump && (!has_only_safe_characters(*jump, "-_.:@,[]/") || contains(*jump, ",-") || contains(*jump, "@-") ||
                 contains(*jump, "/-") || contains(*jump, "[-"))) {
        return fmt::format("'{}' is not a jump host such as user@host:port", *jump);
    }
    if (port == 0) {
        return "0 is not a port";
    }
    return std::nullopt;
}

std::uint16_t parse_port(std::string_view text) {
    const auto port = parse_number<std::uint16_t>(text);
    if (!port || *port == 0) {
        throw Error(codes::usage, fmt::format("'{}' is not a port", text), "", "give a number from 1 to 65535");
    }
    return *port;
}

Login parse_destination(std::string_view text) {
    Login login;
    if (text.starts_with("ssh://")) {
        text.remove_prefix(6);
        text.remove_suffix(text.ends_with('/') ? 1 : 0);
    }
    if (const std::size_t at = text.rfind('@'); at != std::string_view::npos) {
        login.user = text.substr(0, at);
        text.remove_prefix(at + 1);
    }
    // An IPv6 address has colons of its own, and takes a port only in brackets.
    const std::size_t colon = text.rfind(':');
    if (colon != std::string_view::npos && (text.find(':') == colon || text.substr(0, colon).ends_with(']'))) {
        login.port = parse_port(text.substr(colon + 1));
        text = text.substr(0, colon);
    }
    login.address = text.starts_with('[') && text.ends_with(']') ? text.substr(1, text.size() - 2) : text;
    return login;
}

} // namespace gpuvm
