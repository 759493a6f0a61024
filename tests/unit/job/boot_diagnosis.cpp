#include "job/login/boot_diagnosis.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

using namespace std::chrono_literals;
using Reported = std::vector<virt::InterfaceAddress>;

constexpr const char* guest_mac = "52:54:00:00:00:01";

/// Returns the uptime at which gpuvm gives up on a guest whose agent reports these addresses from `first` on. Returns
/// zero if it never gives up.
Duration failure_time(const Reported& reported, Duration first, Duration boot_timeout) {
    BootDiagnosis diagnosis("root", true, boot_timeout);
    for (Duration uptime = first; uptime < boot_timeout; uptime += 1s) {
        if (thrown_by([&] { diagnosis.record_agent_addresses(reported, {guest_mac}, uptime); }).code ==
            codes::guest_no_address) {
            return uptime;
        }
    }
    return {};
}

Finding explained_denial(const BootDiagnosis& diagnosis) {
    return diagnosis.explain({codes::ssh_denied, "refused", "Permission denied (publickey).", ""});
}

} // namespace

TEST_CASE("gpuvm gives up early on a guest without a network, and later on a slow guest") {
    const Reported loopback{{"00:00:00:00:00:00", "127.0.0.1"}};
    CHECK(failure_time(loopback, 10s, 5min) == 41s);
    CHECK(failure_time(loopback, 100s, 5min) == 201s);
    CHECK(failure_time(loopback, 10s, 15min) == 101s);
}

TEST_CASE("a boot timeout still names the missing network that the guest agent has reported") {
    BootDiagnosis diagnosis("root", true, 20s);
    diagnosis.record_agent_addresses({{"00:00:00:00:00:00", "127.0.0.1"}}, {guest_mac}, 10s);
    CHECK(contains(diagnosis.explain({codes::guest_unreachable, "", "No route to host", ""}).message,
                   "without a network"));
}

TEST_CASE("gpuvm keeps waiting for a guest that waits for DHCP, or whose agent does not answer") {
    CHECK(failure_time({{"00:00:00:00:00:00", "127.0.0.1"}, {guest_mac, "fe80::1"}}, 10s, 5min) == Duration());
    CHECK(failure_time({}, 10s, 5min) == Duration());
}

TEST_CASE("a refused login has the guest agent's error, and the fix for it") {
    // These error texts come from libvirt, and from qga/commands-posix-ssh.c in QEMU.
    const std::string start = "internal error: unable to execute QEMU agent command 'guest-ssh-add-authorized-keys': ";
    for (const auto& [error, fix] : std::vector<std::pair<std::string, std::string>>{
             {"failed to create directory '/root/.ssh': Permission denied", "setsebool -P virt_qemu_ga_manage_ssh on"},
             {"failed to lookup user 'ci': Unknown user", "make the account 'ci'"},
             {"The command guest-ssh-add-authorized-keys has not been found", "qemu-guest-agent 5.2"}}) {
        BootDiagnosis diagnosis("ci", true, 5min);
        diagnosis.record_key_install(start + error);
        CHECK(diagnosis.needs_key_install());
        CHECK(contains(explained_denial(diagnosis).cause, error));
        CHECK(contains(explained_denial(diagnosis).fix, fix));

        diagnosis.record_key_install(std::nullopt);
        CHECK_FALSE(diagnosis.needs_key_install());
        CHECK(contains(explained_denial(diagnosis).fix, "PermitRootLogin"));
    }
}

TEST_CASE("without an agent, the errors name a disabled cloud-init, or the key of --identity") {
    const BootDiagnosis diagnosis("root", true, 5min);
    CHECK(contains(explained_denial(diagnosis).fix, "cloud-init.disabled"));
    CHECK(contains(explained_denial(BootDiagnosis("root", false, 5min)).fix, "FIPS"));
    CHECK(contains(diagnosis.explain({codes::guest_no_address, "", "", ""}).fix, "template's MAC address"));
    CHECK(
        contains(diagnosis.explain({codes::guest_unreachable, "", "No route to host", ""}).fix, "cloud-init.disabled"));
    CHECK(diagnosis.explain({codes::guest_unreachable, "", "Connection refused", "start sshd"}).fix == "start sshd");
}

} // namespace gpuvm::test
