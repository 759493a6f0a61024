#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/virt/connection.hpp"

/// Explains why gpuvm cannot log in to a job's guest.
namespace gpuvm {

/// Collects what the guest agent reports while a job's guest boots, and uses that to explain a failed login.
class BootDiagnosis {
public:
    /// `has_own_keys` is true if gpuvm made keys for the job, and false with --identity.
    BootDiagnosis(std::string user, bool has_own_keys, Duration boot_timeout);

    /// Records the addresses that the guest agent reports at `uptime`. Throws `guest-no-address` if the interfaces with
    /// `macs` have had no address for too long.
    void record_agent_addresses(const std::vector<virt::InterfaceAddress>& reported,
                                const std::vector<std::string>& macs, Duration uptime);
    /// Records the guest agent's answer to a request to install the keys: its error, or nothing if it succeeded.
    void record_key_install(std::optional<std::string> error);
    [[nodiscard]] bool needs_key_install() const { return has_own_keys_ && !has_agent_taken_keys_; }

    /// Returns an error of `connect_with_retry` with the cause and the fix that apply to a copy of a template.
    [[nodiscard]] Finding explain(Finding failure) const;

private:
    [[nodiscard]] Finding explain_denial(Finding denial) const;

    std::string user_;
    bool has_own_keys_;
    Duration boot_timeout_;
    bool has_agent_taken_keys_ = false;
    std::optional<std::string> agent_error_;
    bool has_network_ = false;
    /// The uptime at which the agent first reported no address.
    std::optional<Duration> offline_since_;
};

} // namespace gpuvm
