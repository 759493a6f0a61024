#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/virt/connection.hpp"

namespace gpuvm {

/// What a job's guest has shown while it boots, and from that the reason why it cannot be logged in to.
class BootDiagnosis {
public:
    /// `has_own_keys` is false with --identity.
    BootDiagnosis(std::string user, bool has_own_keys, Duration boot_timeout);

    /// Notes the addresses that the guest agent reports, this long after the start. Throws `guest-no-address` if the
    /// interfaces with these MAC addresses have stayed without any address for too long.
    void record_agent_addresses(const std::vector<virt::InterfaceAddress>& reported,
                                const std::vector<std::string>& macs, Duration uptime);
    /// Notes the guest agent's answer when it was offered the keys: its error, or none if it took them.
    void record_key_install(std::optional<std::string> error);
    [[nodiscard]] bool needs_key_install() const { return has_own_keys_ && !has_agent_taken_keys_; }

    /// An error of `connect_with_retry`, with the cause and the fix that apply to a copy of a template.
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
