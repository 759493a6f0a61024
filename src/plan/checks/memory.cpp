#include "plan/checks/memory.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/hardware/memory.hpp"
#include "gpuvm/plan/checks/findings.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

/// The least memory that QEMU needs beside the guest's RAM. libvirt's own limit allows 1 GiB for this.
constexpr std::uint64_t qemu_overhead = std::uint64_t{256} << 20U;

Finding memory_short(std::string cause, std::string fix) {
    return {codes::memory_short, "VFIO would not be able to pin all of the guest's memory", std::move(cause),
            std::move(fix)};
}

Findings check_free_memory(const Memory& memory, const MemoryDemand& demand) {
    Findings findings;
    std::uint64_t ordinary = demand.total;
    std::map<std::uint64_t, std::uint64_t> huge;
    for (const auto& [size, bytes] : demand.huge) {
        huge[size != 0 ? size : memory.default_huge_page] += bytes;
        ordinary -= bytes;
    }
    for (const auto& [size, bytes] : huge) {
        const auto pool = memory.free_huge_pages.find(size);
        if (size == 0 || pool == memory.free_huge_pages.end()) {
            findings.push_back(memory_short("the host has no huge pages of the size that the domain asks for",
                                            "choose a size from /sys/kernel/mm/hugepages in <memoryBacking>"));
        } else if (const std::uint64_t needed = (bytes + size - 1) / size; needed > pool->second) {
            findings.push_back(
                memory_short(fmt::format("the guest needs {} huge pages of {}, and {} are free", needed,
                                         format_bytes(size), pool->second),
                             fmt::format("add {} to /sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages",
                                         needed - pool->second, size >> 10U)));
        }
    }
    if (ordinary > memory.available) {
        findings.push_back(memory_short(fmt::format("the guest needs {}, and the host has {} available",
                                                    format_bytes(ordinary), format_bytes(memory.available)),
                                        "lower <memory> in the domain's definition, or stop other guests"));
    }
    return findings;
}

} // namespace

Findings check_memory(const Host& host, const Definition& definition, bool is_session) {
    const MemoryDemand demand = read_memory_demand(definition);
    Findings findings = host.platform->memory ? check_free_memory(*host.platform->memory, demand)
                                              : Findings{unchecked("the host's free memory")};
    if (demand.hard_limit && *demand.hard_limit < demand.total + qemu_overhead) {
        findings.push_back(
            memory_short(fmt::format("the domain's <hard_limit> of {} leaves QEMU no room beside {} of RAM",
                                     format_bytes(*demand.hard_limit), format_bytes(demand.total)),
                         "remove <hard_limit>, or raise it to 1 GiB above <memory>"));
    }
    if (is_session) {
        findings.push_back(
            memory_short("a user's own libvirt (qemu:///session) cannot raise the limit on locked memory",
                         "use qemu:///system, or raise that user's memlock limit and pass --force memory-short"));
    }
    return findings;
}

Findings check_live_memory(const Host& host, const Definition& live, std::uint64_t resident) {
    const MemoryDemand demand = read_memory_demand(live);
    std::uint64_t untouched = demand.total;
    for (const auto& [size, bytes] : demand.huge) { // libvirt has allocated all huge pages at the start.
        untouched -= bytes;
    }
    untouched -= std::min(untouched, resident);
    return host.platform->memory ? check_free_memory(*host.platform->memory, {untouched})
                                 : Findings{unchecked("the host's free memory")};
}

} // namespace gpuvm
