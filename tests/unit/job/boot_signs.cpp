#include "job/login/boot_signs.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

using namespace std::chrono_literals;
using Reported = std::vector<virt::InterfaceAddress>;

constexpr const char* guest_mac = "52:54:00:00:00:01";

/// The uptime at which a guest is given up, if its agent reports this from `first` on. Zero if it never is.
Duration given_up_at(const Reported& reported, Duration first, Duration boot_timeout) {
    BootSigns signs("root", true, boot_timeout);
    for (Duration uptime = first; uptime < boot_timeout; uptime += 1s) {
        if (thrown_by([&] { signs.note_addresses(reported, {guest_mac}, uptime); }).code == codes::guest_no_address) {
            return uptime;
        }
    }
    return {};
}

Finding denial_after(const BootSigns& signs) {
    return signs.explain({codes::ssh_denied, "refused", "Permission denied (publickey).", ""});
}

} // namespace

TEST_CASE("a guest without a network is given up early, and a slow one later") {
    const Reported loopback{{"00:00:00:00:00:00", "127.0.0.1"}};
    CHECK(given_up_at(loopback, 10s, 5min) == 41s);
    CHECK(given_up_at(loopback, 100s, 5min) == 201s);
    CHECK(given_up_at(loopback, 10s, 15min) == 101s);
}

TEST_CASE("a boot limit that comes first still has the cause that the agent has shown") {
    BootSigns signs("root", true, 20s);
    signs.note_addresses({{"00:00:00:00:00:00", "127.0.0.1"}}, {guest_mac}, 10s);
    CHECK(contains(signs.explain({codes::guest_unreachable, "", "No route to host", ""}).message, "without a network"));
}

TEST_CASE("a guest that waits for DHCP, or whose agent does not answer, is not given up early") {
    CHECK(given_up_at({{"00:00:00:00:00:00", "127.0.0.1"}, {guest_mac, "fe80::1"}}, 10s, 5min) == Duration());
    CHECK(given_up_at({}, 10s, 5min) == Duration());
}

TEST_CASE("a refused login has the guest agent's error, and the fix for it") {
    // The words of libvirt, and of qga/commands-posix-ssh.c in QEMU.
    const std::string start = "internal error: unable to execute QEMU agent command 'guest-ssh-add-authorized-keys': ";
    for (const auto& [error, fix] : std::vector<std::pair<std::string, std::string>>{
             {"failed to create directory '/root/.ssh': Permission denied", "setsebool -P virt_qemu_ga_manage_ssh on"},
             {"failed to lookup user 'ci': Unknown user", "make the account 'ci'"},
             {"The command guest-ssh-add-authorized-keys has not been found", "qemu-guest-agent 5.2"}}) {
        BootSigns signs("ci", true, 5min);
        signs.note_offer(start + error);
        CHECK(signs.awaits_keys());
        CHECK(contains(denial_after(signs).cause, error));
        CHECK(contains(denial_after(signs).fix, fix));

        signs.note_offer(std::nullopt);
        CHECK_FALSE(signs.awaits_keys());
        CHECK(contains(denial_after(signs).fix, "PermitRootLogin"));
    }
}

TEST_CASE("without an agent, the errors name a disabled cloud-init, or the key of --identity") {
    const BootSigns signs("root", true, 5min);
    CHECK(contains(denial_after(signs).fix, "cloud-init.disabled"));
    CHECK(contains(denial_after(BootSigns("root", false, 5min)).fix, "FIPS"));
    CHECK(contains(signs.explain({codes::guest_no_address, "", "", ""}).fix, "template's MAC address"));
    CHECK(contains(signs.explain({codes::guest_unreachable, "", "No route to host", ""}).fix, "cloud-init.disabled"));
    CHECK(signs.explain({codes::guest_unreachable, "", "Connection refused", "start sshd"}).fix == "start sshd");
}

} // namespace gpuvm::test
