#pragma once

#include "gpuvm/guest/retry.hpp"
#include "gpuvm/guest/ssh/ssh.hpp"

/// Reaches a machine, waiting for it to boot, and runs an errand there. A machine that is never reached is an Error.
namespace gpuvm {

struct ConnectOptions {
    /// From the command line.
    SshSettings ssh;
    /// From the configuration; weaker than what is remembered.
    Login defaults;
    Duration boot_timeout;
    Path state_dir;
    bool reset_host_key = false;
    /// `boot_timeout` is a default, which grows with the guest's BARs.
    bool waits_for_bars = false;
};

[[nodiscard]] LoginResult run_on_this_machine(const ShellTask& task);
/// The host is `options.ssh.login.address`.
[[nodiscard]] LoginResult connect_to_host(const ConnectOptions& options, const ShellTask& task);
[[nodiscard]] LoginResult connect_to_domain(const virt::Domain& domain, const ConnectOptions& options,
                                            const ShellTask& task);

/// Throws `domain-not-running`.
void require_running(const virt::Domain& domain);

} // namespace gpuvm
