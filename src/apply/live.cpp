#include "gpuvm/apply/live.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"
#include "gpuvm/domain/definition.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

/// libvirt takes a device out of the live definition when QEMU reports its removal.
bool is_in_guest(const virt::Domain& domain, PciAddress address) {
    return Definition(domain.live_xml()).hostdev(address) && domain.is_running();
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
    // A guest that is still booting misses the request. One that has heard it would take a second as "cancel".
    constexpr Duration between_requests = 20s;
    const auto end = Clock::now() + limit;
    std::optional<Clock::time_point> asked;
    while (is_in_guest(domain, address)) {
        if (asked && Clock::now() >= end) {
            throw Error(codes::unplug_refused,
                        fmt::format("the guest did not let go of {} within {}", address.str(), format_duration(limit)),
                        "it still has the card, and may yet follow the request",
                        "stop what uses the card in the guest, and repeat the command; --wait gives it longer");
        }
        if (!asked || Clock::now() > *asked + between_requests) {
            try {
                domain.request_unplug(xml);
            } catch (const Error& error) {
                if (!asked && !contains(error.what(), "in the process of") && is_in_guest(domain, address)) {
                    throw;
                }
                log::debug("{}", error.what());
            }
            asked = Clock::now();
        } else if (stoppable == Stoppable::yes) {
            pause_for(200ms);
        } else {
            std::this_thread::sleep_for(200ms);
        }
    }
}

} // namespace gpuvm
