#include "gpuvm/guest/addresses.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/definition.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <functional>

namespace gpuvm {
namespace {

bool is_routable(const std::string& ip) {
    if (in_addr v4{}; inet_pton(AF_INET, ip.c_str(), &v4) == 1) {
        const std::uint32_t value = ntohl(v4.s_addr);
        const std::uint32_t first = value >> 24U;
        return first != 0 && first != 127 && first < 224 && value >> 16U != 0xa9fe;
    }
    in6_addr v6{};
    if (inet_pton(AF_INET6, ip.c_str(), &v6) != 1) {
        return false;
    }
    const unsigned first = v6.s6_addr[0];
    return (first & 0xe0U) == 0x20 || (first & 0xfeU) == 0xfc; // A global or a unique local address.
}

using AddressReader = std::function<std::vector<virt::InterfaceAddress>()>;

/// Returns the usable addresses of the first source that has any. A later source is not asked.
std::vector<GuestAddress> first_known_addresses(const virt::Domain& domain, const std::vector<std::string>& macs,
                                                const AddressReader& ask_agent) {
    using virt::AddressSource;
    std::vector<GuestAddress> found;
    for (const auto& [source, name] :
         {std::pair{AddressSource::lease, "lease"}, std::pair{AddressSource::agent, "agent"},
          std::pair{AddressSource::arp, "arp"}}) {
        const auto reported = source == AddressSource::agent ? ask_agent() : domain.addresses(source);
        for (const std::string& ip : usable_addresses(reported, macs)) {
            found.push_back({ip, name});
        }
        if (!found.empty()) {
            break;
        }
    }
    return found;
}

} // namespace

std::vector<std::string> usable_addresses(const std::vector<virt::InterfaceAddress>& reported,
                                          const std::vector<std::string>& macs) {
    constexpr std::size_t max_addresses = 8;
    std::vector<std::string> usable;
    for (const bool v6 : {false, true}) {
        for (const auto& [mac, ip] : reported) {
            if (usable.size() < max_addresses && contains(ip, ":") == v6 && is_routable(ip) && has(macs, mac) &&
                !has(usable, ip)) {
                usable.push_back(ip);
            }
        }
    }
    return usable;
}

std::vector<GuestAddress> find_addresses(const virt::Domain& domain) {
    const Definition live(domain.live_xml());
    return first_known_addresses(domain, live.mac_addresses(), [&] {
        return live.agent_is_connected() ? domain.addresses(virt::AddressSource::agent)
                                         : std::vector<virt::InterfaceAddress>();
    });
}

std::vector<GuestAddress> find_all_addresses(const virt::Domain& domain, const std::vector<std::string>& macs,
                                             const std::vector<virt::InterfaceAddress>& from_agent) {
    std::vector<GuestAddress> found = first_known_addresses(domain, macs, [&] { return from_agent; });
    for (const std::string& host : usable_addresses(from_agent, macs)) {
        if (std::ranges::count(found, host, &GuestAddress::host) == 0) {
            found.push_back({host, "agent"});
        }
    }
    return found;
}

} // namespace gpuvm
