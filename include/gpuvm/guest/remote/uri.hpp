#pragma once

#include "gpuvm/guest/ssh/ssh.hpp"

namespace gpuvm {

/// What a libvirt URI such as qemu+ssh://root@host/system says.
struct RemoteUri {
    SshSettings ssh;
    /// The same connection as that host sees it.
    std::string uri_there;

    /// Empty unless it names a host and the transport ssh. Throws `usage` or `remote-unsupported`.
    [[nodiscard]] static std::optional<RemoteUri> parse(const std::string& uri);
};

} // namespace gpuvm
