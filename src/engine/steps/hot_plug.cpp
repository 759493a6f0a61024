#include "engine/steps/hot_plug.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/definition.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

constexpr Duration default_unplug_limit = 30s;

/// libvirt takes a device out of the live definition when QEMU reports its removal.
bool is_in_guest(const DomainControl& domain, PciAddress address) {
    return Definition(domain.live_xml()).hostdev(address) && domain.is_running();
}

/// Returns false if QEMU has not taken the request, because the guest is still busy with the slot.
bool ask_to_unplug(DomainControl& domain, PciAddress address, const std::string& hostdev_xml) {
    try {
        domain.request_unplug(hostdev_xml);
        return true;
    } catch (const Error& error) {
        const bool is_busy = contains(error.what(), "in the process of") || contains(error.what(), "guest is busy");
        if (!is_busy && is_in_guest(domain, address)) {
            throw;
        }
        log::debug("{}", error.what());
        return false;
    }
}

} // namespace

void plug(DomainControl& domain, PciAddress address, const std::string& hostdev_xml) {
    if (is_in_guest(domain, address)) {
        return;
    }
    domain.plug(hostdev_xml);
    if (!is_in_guest(domain, address)) {
        throw Error(codes::plug_failed, "could not plug " + address.str() + " into the guest",
                    "libvirt reported success, but the guest does not have the device",
                    "look for the reason in the domain's log in /var/log/libvirt/qemu");
    }
}

void unplug(DomainControl& domain, PciAddress address, const std::string& hostdev_xml, Duration limit,
            Interruptible interruptible) {
    // A guest that is still booting misses the request, so the request is repeated.
    constexpr Duration between_requests = 20s;
    limit = limit != Duration() ? limit : default_unplug_limit;
    const auto end = Clock::now() + limit;
    std::optional<Clock::time_point> next_request;
    while (is_in_guest(domain, address)) {
        if (next_request && Clock::now() >= end) {
            throw Error(codes::unplug_refused,
                        fmt::format("the guest did not let go of {} within {}", address.str(), format_duration(limit)),
                        "the guest still has the card, and may give it up later",
                        "stop what uses the card in the guest, and repeat the command; --wait DURATION sets how long "
                        "the guest may take");
        }
        if (!next_request || Clock::now() > *next_request) {
            const bool was_taken = ask_to_unplug(domain, address, hostdev_xml);
            next_request = Clock::now() + (was_taken ? between_requests : 1s);
        } else if (interruptible == Interruptible::yes) {
            pause_for(200ms);
        } else {
            std::this_thread::sleep_for(200ms);
        }
    }
}

} // namespace gpuvm
