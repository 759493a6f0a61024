#pragma once

#include "gpuvm/virt/connection.hpp"

/// Finds the IP addresses of a running guest.
namespace gpuvm {

/// An address at which a guest may answer.
struct GuestAddress {
    std::string host;
    /// Where the address came from: "lease", "agent", "arp", "given" or "remembered".
    std::string source;
};

/// Returns the guest's addresses from the first source that has any: libvirt's DHCP leases, the guest agent, or the
/// host's ARP table.
[[nodiscard]] std::vector<GuestAddress> find_addresses(const virt::Domain& domain);
/// Finds the addresses of a domain whose interfaces have `macs`, for a caller that has already asked the guest agent.
/// The agent's addresses follow those of the DHCP leases, since a lease can be left over from an earlier guest.
[[nodiscard]] std::vector<GuestAddress> find_all_addresses(const virt::Domain& domain,
                                                           const std::vector<std::string>& macs,
                                                           const std::vector<virt::InterfaceAddress>& from_agent);

/// Returns the reported addresses that belong to one of `macs` and that another machine can reach, IPv4 first. The
/// guest agent also reports loopback and container bridges, and the guest can make it report anything.
[[nodiscard]] std::vector<std::string> usable_addresses(const std::vector<virt::InterfaceAddress>& reported,
                                                        const std::vector<std::string>& macs);

} // namespace gpuvm
