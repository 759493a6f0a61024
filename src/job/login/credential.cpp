#include "job/login/credential.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/clone/smbios.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

constexpr std::string_view credential_start = "io.systemd.credential:tmpfiles.extra=";
constexpr std::string_view credential_heading = "# For the login of a gpuvm job\n";

/// Returns the rule of tmpfiles.d(5) that writes these lines to a file. They must have no backslash and no percent
/// sign.
std::string file_rule(std::string_view path, const std::vector<std::string>& lines) {
    return fmt::format("f+ {} 0644 - - - {}\\n\n", path, join(lines, "\\n"));
}

/// Returns the rules that give the interface an address by DHCP. systemd-networkd reads its files once, and may start
/// before systemd-tmpfiles does. Only the rules for /dev are sure to be applied earlier, so these rules reach /run
/// through a link in /dev.
std::string network_rules(const std::string& mac) {
    return "L /dev/gpuvm-run - - - - /run\n" +
           // By default, DHCP would identify every copy by the same machine ID, which is in the template's disk.
           file_rule("/dev/gpuvm-run/systemd/networkd.conf.d/gpuvm-job.conf", {"[DHCPv4]", "DUIDType=link-layer"}) +
           // This file sorts last, so it applies only if none of the template's files matches the new MAC address.
           file_rule("/dev/gpuvm-run/systemd/network/zz-gpuvm-job.network",
                     {"[Match]", "PermanentMACAddress=" + mac, "[Network]", "DHCP=ipv4", "[DHCPv4]",
                      "ClientIdentifier=mac", "UseDomains=yes", "UseMTU=yes"});
}

/// Returns the rules that let the job's keys log in. The account's home folder is not known here, so sshd gets the keys
/// from a command.
std::string key_rules(const GuestBootConfig& config) {
    const std::string keys = "/etc/ssh/gpuvm-job.keys";
    return file_rule(keys, config.public_keys) +
           file_rule("/etc/ssh/sshd_config.d/gpuvm-job.conf",
                     {"Match User " + config.user, "AuthorizedKeysCommand /bin/cat " + keys,
                      "AuthorizedKeysCommandUser nobody"});
}

} // namespace

Definition with_login_credential(Definition copy, const GuestBootConfig& config) {
    const std::vector<std::string> macs = copy.mac_addresses();
    const std::string rules =
        (macs.empty() ? "" : network_rules(macs.front())) + (config.public_keys.empty() ? "" : key_rules(config));
    XmlElement smbios = rules.empty() ? XmlElement() : ensure_smbios(copy);
    if (!smbios) {
        return copy;
    }
    const std::string start = fmt::format("{}{}", credential_start, credential_heading);
    XmlElement strings = smbios.ensure("oemStrings");
    // systemd uses the first credential of a name. The template's own credential stays first, and one from an earlier
    // job is removed.
    for (XmlElement entry : strings.children("entry")) {
        if (entry.text().starts_with(start)) {
            entry.remove();
        }
    }
    strings.add("entry").set_text(start + rules);
    return copy;
}

} // namespace gpuvm
