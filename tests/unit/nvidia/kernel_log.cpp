// Reading NVIDIA's messages from /dev/kmsg and from the output of dmesg.

#include "gpuvm/nvidia/kernel_log.hpp"

#include "gpuvm/base/ranges.hpp"
#include "support/test.hpp"

namespace gpuvm::test {
namespace {

using nvidia::driver_messages;

/// Spells a number in letters, so that messages which differ only in that number do not count as repeats.
std::string digits_as_letters(int number) {
    std::string word = std::to_string(number);
    std::ranges::for_each(word, [](char& letter) { letter = static_cast<char>(letter - '0' + 'k'); });
    return word;
}

} // namespace

TEST_CASE("a message of several lines becomes one, in each format of the log") {
    const Strings expected{"NVRM: The NVIDIA GPU 0000:01:00.0 (PCI ID: 10de:26b9) installed in this system has fallen "
                           "off the bus and is not responding to commands.",
                           "nvidia: probe of 0000:01:00.0 failed with error -1"};
    CHECK(driver_messages("4,1,9,-;NVRM: The NVIDIA GPU 0000:01:00.0\\x0aNVRM: (PCI ID: 10de:26b9) installed in this "
                          "system has\\x0aNVRM: fallen off the bus and is not responding to commands.\n"
                          "4,2,9,-,caller=T1;nvidia: probe of 0000:01:00.0 failed with error -1\n"
                          " SUBSYSTEM=pci\n DEVICE=+pci:0000:01:00.0\n") == expected);
    CHECK(driver_messages("[    1.23] NVRM: The NVIDIA GPU 0000:01:00.0\n"
                          "           NVRM: (PCI ID: 10de:26b9) installed in this system has\n"
                          "           NVRM: fallen off the bus and is not responding to commands.\n"
                          "[    1.24] nvidia: probe of 0000:01:00.0 failed with error -1\n"
                          "[    1.25] usb 1-1: one line\n           and another\n") == expected);
    CHECK(driver_messages("<4>[    1.23][  T42] NVRM: The NVIDIA GPU 0000:01:00.0\n"
                          "[    1.23] NVRM: (PCI ID: 10de:26b9) installed in this system has\n"
                          "[    1.23] NVRM: fallen off the bus and is not responding to commands.\n"
                          "nvidia: probe of 0000:01:00.0 failed with error -1") == expected);
}

TEST_CASE("an unfinished message is not joined with the Xid after it") {
    CHECK(driver_messages("[1.0] NVRM: The NVIDIA GPU 0000:01:00.0\n[1.0] NVRM: Xid (PCI:0000:02:00): 79, gone\n")
              .size() == 2);
}

TEST_CASE("messages that do not concern the driver are left out") {
    CHECK(driver_messages("6,1,9,-;nvidia-gpu 0000:01:00.3: i2c timeout error e0000000\n"
                          "6,2,9,-;input: HDA NVidia HDMI/DP,pcm=3\n"
                          "6,3,9,-;Lockdown: systemd-logind: hibernation is restricted; see man kernel_lockdown.7\n"
                          "6,4,9,-;pci 0000:01:00.0: BAR 5: failed to assign [io  size 0x0080]\n"
                          "6,5,9,-;pci 0000:01:00.0: BAR 6: failed to assign [mem size 0x00080000 pref]\n"
                          "6,6,9,-;pci 0000:01:00.0: VF BAR 0 [mem size 0x00400000]: failed to assign\n"
                          "6,7,9,-;pci 0000:01:00.0: BAR 1 [mem size 0x400000000 64bit pref]: failed to assign\n"
                          "6,8,9,-;pci 0000:01:00.0: BAR 1 [mem 0x800000000-0xbffffffff 64bit pref]: assigned\n"
                          "\n[\n;\n1,2,3;\n")
              .empty());
}

TEST_CASE("a message is cut to the limit, and has only printable ASCII") {
    const Strings messages = driver_messages("4,1,9,-;NVRM: \x1b[2J\xff " + std::string(5000, 'x'));
    REQUIRE(messages.size() == 1);
    CHECK(messages[0].starts_with("NVRM: ?[2J? xx"));
    CHECK(messages[0].size() == nvidia::max_driver_message_bytes);
}

TEST_CASE("Xids are read in each format, and those before the module's last load are marked") {
    const Strings messages{"NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>",
                           "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
                           "NVRM: loading NVIDIA UNIX x86_64 Kernel Module 580.95.05 Wed Oct 29 23:15:11 UTC 2025",
                           "NVRM: Xid (0000:01:00): 31, Ch 00000003",
                           "NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 94, pid=7",
                           "NVRM: Xid (): 1,",
                           "NVRM: Xid (PCI:0000:3b:00): "};
    CHECK(nvidia::parse_xids(messages) == std::vector<nvidia::LoggedXid>{{at("3b:00"), 79, messages[0], true},
                                                                         {at("01:00"), 31, messages[3], false},
                                                                         {at("3b:00"), 94, messages[4], false}});
}

TEST_CASE("only a PCI address names a card") {
    CHECK(nvidia::gpu_named_in("NVRM: GPU 0001:af:00.0: RmInitAdapter failed! (0x22:0x56:884)") == at("1:af:00"));
    CHECK(nvidia::gpu_named_in("NVRM: BAR1 is 0M @ 0x0 (PCI:0000:00:1e.0)") == at("00:1e"));
    CHECK(nvidia::gpu_named_in("DMAR: [DMA Read] Request device [01:00.1] fault addr 0xff000") == at("01:00"));
    CHECK_FALSE(nvidia::gpu_named_in("NVRM: RmInitAdapter failed! (0x30:0xffff:12)"));
    CHECK_FALSE(nvidia::gpu_named_in("(PCI ID: 10de:2b85) 580.95.05 Wed Oct 29 23:15:11 VBIOS 95.02.66.00.15"));
}

TEST_CASE("serious messages are kept when the log has too many messages") {
    const Strings serious{"NVRM: Xid (PCI:0000:01:00): 48, pid=1, An uncorrectable double bit error",
                          "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64 580.95.05",
                          "NVRM: _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP",
                          "NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x62:0x40:2168)",
                          "NVRM: Xid (PCI:0000:03:00): 79, GPU has fallen off the bus."};
    std::string log;
    int count = 0;
    for (const std::string& message : serious) {
        log += "4,1,9,-;" + message + "\n";
        for (int line = 0; line < 500; ++line, ++count) {
            log +=
                "4,1,9,-;NVRM: Xid (PCI:0000:01:00): 13, name=" + digits_as_letters(count) + ", Graphics Exception\n";
            log += "4,1,9,-;NVRM: nvAssertFailedNoLog: Assertion failed: " + digits_as_letters(count) + " @ a.c:1\n";
        }
    }
    Strings kept = driver_messages(log);
    CHECK(kept.size() <= nvidia::max_driver_messages);
    CHECK(nvidia::parse_xids(kept).back().number == 13);
    std::erase_if(kept, [&](const std::string& message) { return !has(serious, message); });
    CHECK(kept == serious);
}

} // namespace gpuvm::test
