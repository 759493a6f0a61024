#include "engine/steps/hot_plug.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/definition.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

/// libvirt takes a device out of the live definition when QEMU reports its removal.
bool is_in_guest(const virt::Domain& domain, PciAddress address) {
    return Definition(domain.live_xml()).hostdev(address) && domain.is_running();
}

/// False while QEMU takes no request, because the guest is busy with the slot.
bool ask_to_unplug(const virt::Domain& domain, PciAddress address, const std::string& xml) {
    try {
        domain.request_unplug(xml);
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

void plug(const virt::Domain& domain, PciAddress address, const std::string& xml) {
    if (is_in_guest(domain, address)) {
        return;
    }
    domain.plug(xml);
    if (!is_in_guest(domain, address)) {
        throw Error(codes::plug_failed, address.str() + " is not in the guest", "libvirt reported success",
                    "see the domain's log in /var/log/libvirt/qemu");
    }
}

void unplug(const virt::Domain& domain, PciAddress address, const std::string& xml, Duration limit,
            Stoppable stoppable) {
    // A guest that is still booting misses the request, so it is repeated.
    constexpr Duration between_requests = 20s;
    const auto end = Clock::now() + limit;
    std::optional<Clock::time_point> next_request;
    while (is_in_guest(domain, address)) {
        if (next_request && Clock::now() >= end) {
            throw Error(codes::unplug_refused,
                        fmt::format("the guest did not let go of {} within {}", address.str(), format_duration(limit)),
                        "it still has the card, and may yet follow the request",
                        "stop what uses the card in the guest, and repeat the command; --wait gives it longer");
        }
        if (!next_request || Clock::now() > *next_request) {
            const bool was_heard = ask_to_unplug(domain, address, xml);
            next_request = Clock::now() + (was_heard ? between_requests : 1s);
        } else if (stoppable == Stoppable::yes) {
            pause_for(200ms);
        } else {
            std::this_thread::sleep_for(200ms);
        }
    }
}

} // namespace gpuvm
