#include "gpuvm/remote/uri.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <libxml/uri.h>

#include <array>
#include <memory>

namespace gpuvm {
namespace {

std::string unescaped(std::string_view text) {
    const std::unique_ptr<char, void (*)(void*)> plain(xmlURIUnescapeString(std::string(text).c_str(), 0, nullptr),
                                                       xmlFree);
    return plain ? plain.get() : "";
}

/// False if it is for the driver, and not for the way there.
bool take_parameter(SshSettings& ssh, std::string_view parameter) {
    const std::string_view name = parameter.substr(0, parameter.find('='));
    const std::string value = unescaped(parameter.substr(std::min(parameter.size(), name.size() + 1)));
    if (name == "command") {
        throw Error(codes::remote_unsupported, "gpuvm reaches a host with ssh alone", "the URI names another command",
                    "put what that does into ssh_config, as a ProxyCommand for instance");
    }
    if (name == "keyfile") {
        ssh.login.identity = value;
    } else if (name == "known_hosts") {
        ssh.options.push_back(fmt::format("UserKnownHostsFile=\"{}\"", value));
    } else if (name == "no_verify" && value != "0") {
        ssh.options.emplace_back("StrictHostKeyChecking=no");
    }
    using namespace std::string_view_literals;
    return has(std::array{"keyfile"sv, "known_hosts"sv, "no_verify"sv, "no_tty"sv, "netcat"sv, "proxy"sv, "sshauth"sv,
                          "known_hosts_verify"sv, ""sv},
               name);
}

} // namespace

std::optional<RemoteUri> RemoteUri::parse(const std::string& uri) {
    constexpr std::string_view transport = "+ssh://";
    const std::size_t driver_end = uri.find_first_of("+:");
    if (driver_end == std::string::npos || uri.compare(driver_end, transport.size(), transport) != 0) {
        return std::nullopt;
    }
    const std::string_view rest = std::string_view(uri).substr(driver_end + transport.size());
    const std::string_view place = rest.substr(0, rest.find('?'));
    const std::string_view destination = place.substr(0, place.find('/'));
    if (destination.empty()) {
        return std::nullopt;
    }
    RemoteUri remote{{parse_destination(unescaped(destination))},
                     fmt::format("{}://{}", uri.substr(0, driver_end), place.substr(destination.size()))};
    std::vector<std::string> kept;
    for (const std::string_view parameter : split(rest.substr(std::min(rest.size(), place.size() + 1)), '&')) {
        if (!take_parameter(remote.ssh, parameter)) {
            kept.emplace_back(parameter);
        }
    }
    remote.uri_there += kept.empty() ? "" : "?" + join(kept, "&");
    if (const auto problem = remote.ssh.login.problem()) {
        throw Error(codes::usage, "--connect: " + *problem, "", "write it like qemu+ssh://root@host/system");
    }
    return remote;
}

} // namespace gpuvm
