#include "job/login/boot_diagnosis.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

constexpr std::string_view enable_cloud_init =
    "in the template, run: sudo rm -f /etc/cloud/cloud-init.disabled /etc/cloud/cloud.cfg.d/99-installer.cfg";

std::string fix_for_agent_error(std::string_view error, const std::string& user) {
    if (contains(error, "failed to lookup user")) {
        return fmt::format("make the account '{}' in the template, or name another with --user", user);
    }
    if (contains(error, "Permission denied")) {
        return "SELinux forbids the guest agent to install keys by default; in the template, run: sudo setsebool -P "
               "virt_qemu_ga_manage_ssh on";
    }
    return "give the template qemu-guest-agent 5.2 or later and allow its guest-ssh-add-authorized-keys, or install "
           "cloud-init there, or name a key with --identity";
}

Finding booted_without_network() {
    return {codes::guest_no_address, "the job's guest has booted without a network",
            "its guest agent reports no address. A copy has new MAC addresses, so a network file that names the "
            "template's MAC address does not match",
            fmt::format("if the guest is only slow, allow more time with --boot-timeout. Otherwise match the interface "
                        "by name in the template's /etc/netplan or other network files, or enable cloud-init; {}",
                        enable_cloud_init)};
}

} // namespace

BootDiagnosis::BootDiagnosis(std::string user, bool has_own_keys, Duration boot_timeout)
    : user_(std::move(user)), has_own_keys_(has_own_keys), boot_timeout_(boot_timeout) {}

void BootDiagnosis::record_agent_addresses(const std::vector<virt::InterfaceAddress>& reported,
                                           const std::vector<std::string>& macs, Duration uptime) {
    // A link-local address counts as a network: the interface is up, and DHCP may only be slow.
    has_network_ =
        has_network_ || std::ranges::any_of(reported, [&](const auto& address) { return has(macs, address.mac); });
    // An agent that answers reports the loopback address at least.
    if (has_network_ || reported.empty() || macs.empty()) {
        return;
    }
    const Duration since = offline_since_.value_or(uptime);
    offline_since_ = since;
    // The agent may start before the network does, so a slow guest may take as long again as it has taken so far.
    if (uptime - since > std::max({since, boot_timeout_ / 10, Duration(std::chrono::seconds(30))})) {
        throw Error(booted_without_network(), codes::guest_no_address.exit);
    }
}

void BootDiagnosis::record_key_install(std::optional<std::string> error) {
    has_agent_taken_keys_ = !error;
    agent_error_ = std::move(error);
}

Finding BootDiagnosis::explain_denial(Finding denial) const {
    if (!has_own_keys_) {
        denial.fix = fmt::format("check that the template lets '{}' log in with the key of --identity, or leave that "
                                 "option out. A guest in FIPS mode refuses ed25519 keys",
                                 user_);
    } else if (has_agent_taken_keys_) {
        denial.cause = fmt::format("the guest agent has installed the job's key, so either sshd does not let '{}' log "
                                   "in, or another machine has this address: {}",
                                   user_, denial.cause);
        denial.fix = "name another account with --user, or check PermitRootLogin, AllowUsers and AuthorizedKeysFile in "
                     "the template's sshd_config, and that it asks DHCP for an address by its MAC address";
    } else if (agent_error_) {
        denial.cause = "the guest agent could not install the job's key: " + *agent_error_;
        denial.fix = fix_for_agent_error(*agent_error_, user_);
    } else {
        denial.cause = fmt::format("no guest agent answers, and cloud-init has not let '{}' in. 'virt-install "
                                   "--cloud-init' and Ubuntu's installer both disable cloud-init, and copies without "
                                   "it can share one address: {}",
                                   user_, denial.cause);
        denial.fix = fmt::format("if the template's sshd refuses that account, name another with --user. Otherwise "
                                 "install qemu-guest-agent or cloud-init in the template, or enable its cloud-init; {}",
                                 enable_cloud_init);
    }
    return denial;
}

Finding BootDiagnosis::explain(Finding failure) const {
    if (failure.code == codes::ssh_denied) {
        return explain_denial(std::move(failure));
    }
    // An earlier job's DHCP lease can give a guest without a network an address, to which there is then no route.
    const bool may_lack_network = failure.code == codes::guest_no_address ||
                                  (failure.code == codes::guest_unreachable && contains(failure.cause, "No route"));
    if (may_lack_network && !has_network_) {
        if (offline_since_) {
            return booted_without_network();
        }
        failure.fix = fmt::format("{}. If the guest has booted, its network file may name the template's MAC address, "
                                  "as after 'virt-install --cloud-init'. Then enable cloud-init; {}",
                                  failure.fix, enable_cloud_init);
    }
    return failure;
}

} // namespace gpuvm
