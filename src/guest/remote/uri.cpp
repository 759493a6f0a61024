#include "gpuvm/guest/remote/uri.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <libxml/uri.h>

#include <array>
#include <memory>

namespace gpuvm {
namespace {

std::string_view or_empty(const char* text) {
    return text != nullptr ? text : "";
}

std::string unescaped(std::string_view text) {
    const std::unique_ptr<char, void (*)(void*)> plain(xmlURIUnescapeString(std::string(text).c_str(), 0, nullptr),
                                                       xmlFree);
    return plain ? plain.get() : "";
}

/// Applies a parameter of the URI that is about the SSH transport. Returns false if it is for libvirt's driver instead.
bool apply_ssh_parameter(SshSettings& ssh, std::string_view parameter) {
    const std::string_view name = parameter.substr(0, parameter.find('='));
    const std::string value = unescaped(parameter.substr(std::min(parameter.size(), name.size() + 1)));
    if (name == "command") {
        throw Error(codes::remote_unsupported, "gpuvm can reach another host only with ssh",
                    "the URI names another command",
                    "remove command= from the URI, and set up the connection in ssh_config, such as with ProxyCommand");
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
    const std::size_t driver_end = uri.find("+ssh://");
    if (driver_end == std::string::npos || driver_end != uri.find_first_of("+:")) {
        return std::nullopt;
    }
    const auto refusal = [](const std::string& problem) {
        return Error(codes::usage, "--connect: " + problem, "", "write it like qemu+ssh://root@host/system");
    };
    const std::unique_ptr<xmlURI, void (*)(xmlURI*)> parts(xmlParseURIRaw(uri.c_str(), 1), xmlFreeURI);
    if (!parts) {
        throw refusal(fmt::format("'{}' is not a URI", uri));
    }
    if (parts->server == nullptr) {
        return std::nullopt;
    }
    RemoteUri remote{{parse_destination(unescaped(parts->server))},
                     fmt::format("{}://{}", uri.substr(0, driver_end), or_empty(parts->path))};
    if (parts->user != nullptr) {
        remote.ssh.login.user = unescaped(parts->user);
    }
    if (parts->port > 0) {
        remote.ssh.login.port = parse_port(std::to_string(parts->port));
    }
    std::vector<std::string> kept;
    for (const std::string_view parameter : split(or_empty(parts->query_raw), '&')) {
        if (!apply_ssh_parameter(remote.ssh, parameter)) {
            kept.emplace_back(parameter);
        }
    }
    remote.uri_on_host += kept.empty() ? "" : "?" + join(kept, "&");
    if (const auto problem = remote.ssh.login.problem()) {
        throw refusal(*problem);
    }
    return remote;
}

} // namespace gpuvm
