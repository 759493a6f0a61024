#pragma once

#include "gpuvm/virt/connection.hpp"

namespace gpuvm {

struct GuestAddress {
    std::string host;
    /// "lease", "agent", "arp", "given" or "remembered".
    std::string source;
};

/// From the first of lease, agent and ARP table that knows any.
[[nodiscard]] std::vector<GuestAddress> find_addresses(const virt::Domain& domain);

/// Those on one of the domain's own interfaces that another machine can reach, IPv4 first. The agent also lists the
/// guest's loopback and container bridges, and says whatever the guest likes.
[[nodiscard]] std::vector<std::string> usable_addresses(const std::vector<virt::InterfaceAddress>& reported,
                                                        const std::vector<std::string>& macs);

} // namespace gpuvm
