#include "job/login/credential.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

Definition copy_with(const std::string& inside) {
    return Definition("<domain>" + inside +
                      "<devices><interface><mac address='52:54:00:00:00:01'/></interface></devices></domain>");
}

Strings oem_strings(const Definition& copy) {
    Strings strings;
    for (const XmlElement entry : copy.root().child("sysinfo").child("oemStrings").children("entry")) {
        strings.push_back(entry.text());
    }
    return strings;
}

} // namespace

TEST_CASE("with --identity, the credential sets up the network and leaves sshd alone") {
    const Strings strings = oem_strings(with_login_credential(copy_with(""), {JobId::random(), "root", {}, {}}));
    REQUIRE(strings.size() == 1);
    CHECK(contains(strings[0], "PermanentMACAddress=52:54:00:00:00:01"));
    CHECK_FALSE(contains(strings[0], "ssh"));
}

TEST_CASE("the credential follows the template's own, and replaces that of an earlier job") {
    const Definition base = copy_with("<os><smbios mode='sysinfo'/></os>"
                                      "<sysinfo type='smbios'><oemStrings><entry>own</entry></oemStrings></sysinfo>");
    const Definition kept = with_login_credential(base, {JobId::random(), "root", {"earlier AAAA"}, {}});
    const Strings strings = oem_strings(with_login_credential(kept, {JobId::random(), "ci", {"a A", "b B"}, {}}));
    REQUIRE(strings.size() == 2);
    CHECK(strings[0] == "own");
    CHECK(contains(strings[1], " a A\\nb B\\n\n"));
    CHECK(contains(strings[1], "Match User ci\\n"));
}

TEST_CASE("a guest with the host's SMBIOS gets no credential") {
    const Definition base = copy_with("<os><smbios mode='host'/></os>");
    CHECK(with_login_credential(base, {JobId::random(), "root", {"a A"}, {}}).str() == base.str());
}

} // namespace gpuvm::test
