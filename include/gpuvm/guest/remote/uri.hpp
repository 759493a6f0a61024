#pragma once

#include "gpuvm/guest/ssh/ssh.hpp"

/// Parses libvirt URIs that reach another host by SSH.
namespace gpuvm {

/// The parts of a libvirt URI such as qemu+ssh://root@host/system.
struct RemoteUri {
    SshSettings ssh;
    /// The URI that opens the same libvirt on that host itself, such as qemu:///system.
    std::string uri_on_host;

    /// Returns nothing unless the URI names a host and the transport ssh. Throws `usage` or `remote-unsupported`.
    [[nodiscard]] static std::optional<RemoteUri> parse(const std::string& uri);
};

} // namespace gpuvm
