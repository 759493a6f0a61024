#include "gpuvm/virt/connection.hpp"
#include "virt/libvirt_error.hpp"

#include <fmt/core.h>
#include <libvirt/libvirt.h>

#include <algorithm>
#include <array>
#include <span>

namespace gpuvm::virt {
namespace {

NotRunning describe_disk_error(virDomainPtr domain) {
    std::array<virDomainDiskError, 32> errors{};
    const int count = virDomainGetDiskErrors(domain, errors.data(), errors.size(), 0);
    NotRunning halt{NotRunning::Kind::stopped, "libvirt has paused the guest after an I/O error on a disk"};
    for (const virDomainDiskError& error : std::span(errors).first(static_cast<std::size_t>(std::max(count, 0)))) {
        const std::unique_ptr<char, void (*)(void*)> disk(error.disk, std::free);
        if (error.error == VIR_DOMAIN_DISK_ERROR_NO_SPACE) {
            halt = {NotRunning::Kind::out_of_space,
                    fmt::format("libvirt has paused the guest, since its disk {} cannot grow", disk.get())};
        } else if (halt.kind != NotRunning::Kind::out_of_space) {
            halt.reason = fmt::format("libvirt has paused the guest after an I/O error on its disk {}", disk.get());
        }
    }
    return halt;
}

NotRunning describe_pause(virDomainPtr domain, int reason) {
    switch (reason) {
    case VIR_DOMAIN_PAUSED_IOERROR:
        return describe_disk_error(domain);
    case VIR_DOMAIN_PAUSED_WATCHDOG:
        return {NotRunning::Kind::stopped, "the guest's watchdog has paused it"};
    case VIR_DOMAIN_PAUSED_CRASHED:
        return {NotRunning::Kind::stopped, "the guest's kernel has crashed"};
    default:
        return {NotRunning::Kind::paused, "the guest is paused"};
    }
}

std::string describe_shutoff(int reason) {
    switch (reason) {
    case VIR_DOMAIN_SHUTOFF_SHUTDOWN:
        return "the guest has shut down";
    case VIR_DOMAIN_SHUTOFF_DESTROYED:
        return "somebody has stopped the guest by force, as the destroy command of virsh does";
    case VIR_DOMAIN_SHUTOFF_CRASHED:
    case VIR_DOMAIN_SHUTOFF_FAILED:
        return "the guest's QEMU has crashed or was killed, perhaps because the host ran out of memory";
    case VIR_DOMAIN_SHUTOFF_SAVED:
        return "somebody has saved the guest to a file";
    default:
        return "the guest is shut off";
    }
}

} // namespace

std::optional<NotRunning> Domain::why_not_running() const {
    int state = 0;
    int reason = 0;
    if (virDomainGetState(handle_.get(), &state, &reason, 0) != 0) {
        throw libvirt_read_error(fmt::format("the state of domain '{}'", name()));
    }
    switch (state) {
    case VIR_DOMAIN_PAUSED:
        return describe_pause(handle_.get(), reason);
    case VIR_DOMAIN_SHUTOFF:
        return NotRunning{NotRunning::Kind::stopped, describe_shutoff(reason)};
    case VIR_DOMAIN_CRASHED:
        return NotRunning{NotRunning::Kind::stopped, "the guest's kernel has crashed"};
    case VIR_DOMAIN_PMSUSPENDED:
        return NotRunning{NotRunning::Kind::stopped, "the guest has suspended itself"};
    default:
        return std::nullopt;
    }
}

} // namespace gpuvm::virt
