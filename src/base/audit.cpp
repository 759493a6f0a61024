#include "gpuvm/base/audit.hpp"

#include "gpuvm/base/process/process.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace gpuvm {

// The entry is sent in the journal's native protocol, which has a line for each field. Loading libsystemd instead would
// take longer than a whole change.
void audit(const AuditEntry& entry) {
    static const std::string user = caller_name();
    std::string datagram;
    const auto add = [&](const char* name, const std::optional<std::string>& value) {
        datagram += value ? fmt::format("{}={}\n", name, printable(*value)) : "";
    };
    add("SYSLOG_IDENTIFIER", "gpuvm");
    add("PRIORITY", "5");
    add("MESSAGE", fmt::format("{}: {}", user, entry.description));
    add("GPUVM_USER", user);
    add("GPUVM_ACTION", std::string(entry.action));
    for (const PciAddress device : entry.devices) {
        add("GPUVM_DEVICE", device.str());
    }
    add("GPUVM_DOMAIN", entry.domain);

    const sockaddr_un journal{AF_UNIX, "/run/systemd/journal/socket"};
    const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    sendto(sender.get(), datagram.data(), datagram.size(), 0, reinterpret_cast<const sockaddr*>(&journal),
           sizeof journal);
}

} // namespace gpuvm
