#include "plan/checks/memory.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/edit/share.hpp"
#include "gpuvm/domain/hardware/memory.hpp"
#include "gpuvm/plan/checks/findings.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// The least memory that QEMU needs beside the guest's RAM.
constexpr std::uint64_t qemu_overhead = std::uint64_t{256} << 20U;
/// The memory that libvirt lets QEMU lock beside the guest's RAM.
constexpr std::uint64_t libvirt_lock_margin = std::uint64_t{1} << 30U;

Finding memory_short(std::string cause, std::string fix) {
    return {codes::memory_short, "VFIO would not be able to pin all of the guest's memory", std::move(cause),
            std::move(fix)};
}

Finding huge_pages_short(std::string cause, std::string fix) {
    return {codes::memory_short, "the guest would not get its huge pages", std::move(cause), std::move(fix)};
}

/// The findings about memory, sorted by how sure they are to stop a start.
struct Shortages {
    /// These stop every start, until somebody changes the host or the definition.
    Findings lasting = {};
    /// These stop a start for as long as other programs keep their memory.
    Findings passing = {};
    /// These may not stop a start at all.
    Findings doubtful = {};

    [[nodiscard]] auto gravity() const { return std::tuple(!lasting.empty(), !passing.empty(), !doubtful.empty()); }

    [[nodiscard]] Findings for_start(StartTime time) const {
        Findings findings = lasting;
        if (time != StartTime::after_shutdown) {
            append(findings, time == StartTime::now ? passing : as_warnings(passing));
            append(findings, as_warnings(doubtful));
        }
        return findings;
    }
};

/// The bytes that a guest needs in one place.
struct MemoryNeed {
    std::uint64_t ordinary = 0;
    /// The bytes in huge pages, by page size.
    std::map<std::uint64_t, std::uint64_t> huge = {};
    std::uint64_t total = 0;

    void add(const MemoryNeed& more) {
        ordinary += more.ordinary;
        total += more.total;
        for (const auto& [size, bytes] : more.huge) {
            huge[size] += bytes;
        }
    }
};

/// The memory of the whole host, or of some NUMA nodes together.
struct MemorySupply {
    /// The set is empty for the whole host.
    NumberSet nodes = {};
    std::optional<std::uint64_t> total = {};
    std::optional<std::uint64_t> available = {};
    HugePagePools pools = {};
    std::optional<bool> hook_adds_pages = {};
};

std::string name_numa_nodes(const NumberSet& nodes) {
    return fmt::format("NUMA node{} {}", nodes.size() == 1 ? "" : "s", format_number_set(nodes));
}

std::optional<std::uint64_t> sum_if_known(std::optional<std::uint64_t> one, std::optional<std::uint64_t> other) {
    return one && other ? std::optional(*one + *other) : std::nullopt;
}

MemorySupply supply_of_host(const Platform& platform) {
    std::optional<std::uint64_t> of_nodes = 0;
    for (const auto& [id, node] : platform.nodes) {
        of_nodes = node.memory != 0 || node.available ? sum_if_known(of_nodes, node.memory) : std::nullopt;
    }
    // An older host dump has the size of each node, but no total.
    const Memory& memory = *platform.memory;
    const std::uint64_t total = std::max(memory.total, of_nodes.value_or(0));
    return {{},
            total != 0 ? std::optional(total) : std::nullopt,
            memory.available,
            memory.huge_pages,
            memory.hook_adds_huge_pages};
}

/// Adds up the memory of `nodes`, all of which the host must have.
MemorySupply supply_of_nodes(const Platform& platform, const NumberSet& nodes) {
    MemorySupply supply{nodes, 0, 0, platform.memory->huge_pages, platform.memory->hook_adds_huge_pages};
    for (auto& [size, pool] : supply.pools) {
        pool.free = 0;
        pool.total = 0;
    }
    for (const std::uint32_t id : nodes) {
        const NumaNode& node = platform.nodes.at(id);
        const bool is_known = node.memory != 0 || node.available;
        supply.total = is_known ? sum_if_known(supply.total, node.memory) : std::nullopt;
        supply.available = sum_if_known(supply.available, node.available);
        if (!is_known || node.memory != 0) { // A node without memory has no pools.
            std::erase_if(supply.pools, [&](const auto& pool) { return !node.huge_pages.contains(pool.first); });
        }
        for (const auto& [size, own] : node.huge_pages) {
            if (const auto pool = supply.pools.find(size); pool != supply.pools.end()) {
                pool->second.free += own.free;
                pool->second.total = sum_if_known(pool->second.total, own.total);
            }
        }
    }
    return supply;
}

/// Compares what a guest needs in one place with what that place has.
class SupplyCheck {
public:
    SupplyCheck(MemorySupply supply, bool is_pinned, Shortages& found)
        : supply_(std::move(supply)), is_pinned_(is_pinned), found_(found) {}

    void run(const MemoryNeed& need) {
        if (is_pinned_ && !is_whole_host() && supply_.total && need.total > *supply_.total) {
            found_.lasting.push_back(numa_nodes_too_small(supply_.nodes, need.total, *supply_.total));
            return;
        }
        std::uint64_t for_new_pages = 0;
        for (const auto& [size, bytes] : need.huge) {
            if (const auto pool = supply_.pools.find(size); size != 0 && pool != supply_.pools.end()) {
                for_new_pages += check_pool(size, (bytes + size - 1) / size, pool->second) * size;
            } else if (is_whole_host()) {
                found_.lasting.push_back(
                    huge_pages_short("the host has no huge pages of the size that the domain asks for",
                                     "choose a size from /sys/kernel/mm/hugepages in <memoryBacking>"));
            }
        }
        if (need.ordinary + for_new_pages != 0) {
            check_ordinary(need, for_new_pages);
        }
    }

private:
    [[nodiscard]] bool is_whole_host() const { return supply_.nodes.empty(); }
    [[nodiscard]] std::string where() const { return is_whole_host() ? "" : " on " + name_numa_nodes(supply_.nodes); }

    [[nodiscard]] std::string add_pages_fix(std::uint64_t size, std::uint64_t count) const {
        const std::string folder =
            is_whole_host() ? "/sys/kernel/mm" : fmt::format("/sys/devices/system/node/node{}", *supply_.nodes.begin());
        return fmt::format("add {} to {}/hugepages/hugepages-{}kB/nr_hugepages, now and at every boot", count, folder,
                           size >> 10U);
    }

    /// Returns the number of pages that the kernel or a hook will have to make from ordinary memory.
    std::uint64_t check_pool(std::uint64_t size, std::uint64_t needed, const HugePagePool& pool) {
        const std::uint64_t lacking = needed - std::min(needed, pool.free);
        if (lacking <= pool.overcommit - std::min(pool.overcommit, pool.surplus)) {
            return lacking;
        }
        const std::string demand =
            fmt::format("the guest needs {} huge pages of {}{}", needed, format_bytes(size), where());
        const std::string cause = fmt::format("{}, and {} are free", demand, pool.free);
        if (supply_.hook_adds_pages == true) {
            found_.doubtful.push_back({codes::memory_short, "the guest depends on a libvirt hook for its huge pages",
                                       cause, "if no hook adds them for this domain, " + add_pages_fix(size, lacking)});
            return lacking;
        }
        if (supply_.hook_adds_pages == false && pool.total && needed > *pool.total + pool.overcommit) {
            found_.lasting.push_back(
                huge_pages_short(fmt::format("{}, and the pool has only {}", demand, *pool.total + pool.overcommit),
                                 add_pages_fix(size, lacking)));
        } else {
            found_.passing.push_back(
                huge_pages_short(cause, "stop other guests that use huge pages, or " + add_pages_fix(size, lacking)));
        }
        return 0;
    }

    /// Returns the bytes that are set aside for huge pages for good.
    [[nodiscard]] std::uint64_t pooled_bytes() const {
        std::uint64_t bytes = 0;
        for (const auto& [size, pool] : supply_.pools) {
            bytes += size * pool.total.value_or(0);
        }
        return supply_.hook_adds_pages == false ? std::min(bytes, supply_.total.value_or(0)) : 0;
    }

    void check_ordinary(const MemoryNeed& need, std::uint64_t for_new_pages) {
        const std::uint64_t needed = need.ordinary + for_new_pages;
        const auto cause = [&](std::uint64_t bytes, const std::string& supply) {
            return fmt::format("the guest needs {}{}, and the host has {}{}", format_bytes(bytes), where(), supply,
                               is_whole_host() ? "" : " there");
        };
        // The host can swap the memory of a guest without devices, or never has to provide all of it.
        Findings& lasting = is_pinned_ ? found_.lasting : found_.doubtful;
        if (supply_.total && need.total > *supply_.total) {
            lasting.push_back(memory_short(cause(need.total, format_bytes(*supply_.total) + " in all"),
                                           "lower <memory> in the domain's definition"));
        } else if (supply_.total && need.ordinary > *supply_.total - pooled_bytes()) {
            lasting.push_back(memory_short(
                cause(need.ordinary, format_bytes(*supply_.total - pooled_bytes()) + " outside its huge pages"),
                "let the guest use the huge pages with <memoryBacking>, reserve fewer of them, or lower <memory>"));
        } else if (supply_.available && needed > *supply_.available) {
            (is_pinned_ ? found_.passing : found_.doubtful)
                .push_back(memory_short(cause(needed, format_bytes(*supply_.available) + " available"),
                                        "lower <memory> in the domain's definition, or stop other guests"));
        }
    }

    MemorySupply supply_;
    bool is_pinned_;
    Shortages& found_;
};

/// Returns the page size that libvirt takes if the definition names none: the kernel's default, or else that of the
/// first hugetlbfs.
std::uint64_t default_page_size(const Memory& memory) {
    const auto& mounted = memory.mounted_page_sizes;
    return !mounted || mounted->empty() || has(*mounted, memory.default_huge_page) ? memory.default_huge_page
                                                                                   : mounted->front();
}

/// The guest's memory by the host nodes that it is bound to. The empty set stands for any node.
using NeedsByNodes = std::map<NumberSet, MemoryNeed>;

NeedsByNodes group_memory_parts(const std::vector<MemoryPart>& parts, const Platform& platform) {
    NeedsByNodes needs;
    for (const MemoryPart& part : parts) {
        // A node that the host lacks is reported with the guest's pinning.
        const bool nodes_exist = std::all_of(part.host_nodes.begin(), part.host_nodes.end(),
                                             [&](std::uint32_t node) { return platform.nodes.contains(node); });
        MemoryNeed& need = needs[nodes_exist ? part.host_nodes : NumberSet()];
        need.total += part.bytes;
        if (part.page_size) {
            need.huge[*part.page_size != 0 ? *part.page_size : default_page_size(*platform.memory)] += part.bytes;
        } else {
            need.ordinary += part.bytes;
        }
    }
    return needs;
}

/// Adds up the memory that has to lie within `nodes`. The empty set stands for the whole host.
MemoryNeed need_within(const NeedsByNodes& needs, const NumberSet& nodes) {
    MemoryNeed sum;
    for (const auto& [bound, need] : needs) {
        if (nodes.empty() ||
            (!bound.empty() && std::includes(nodes.begin(), nodes.end(), bound.begin(), bound.end()))) {
            sum.add(need);
        }
    }
    return sum;
}

/// Checks each set of nodes that memory is bound to, and the whole host. One shortage often shows in both, so only the
/// graver view is returned, or that of the nodes if the two are equal.
Shortages find_shortages(const Platform& platform, const NeedsByNodes& needs, bool is_pinned) {
    Shortages on_nodes;
    const auto check_nodes = [&](const NumberSet& nodes) {
        if (!nodes.empty() && nodes.size() < platform.nodes.size()) {
            SupplyCheck(supply_of_nodes(platform, nodes), is_pinned, on_nodes).run(need_within(needs, nodes));
        }
    };
    NumberSet all_bound;
    for (const auto& [nodes, need] : needs) {
        check_nodes(nodes);
        all_bound.insert(nodes.begin(), nodes.end());
    }
    // Sets that overlap can each be large enough, and still be too small together.
    if (!needs.contains(all_bound) && on_nodes.gravity() == Shortages().gravity()) {
        check_nodes(all_bound);
    }
    Shortages on_host;
    SupplyCheck(supply_of_host(platform), is_pinned, on_host).run(need_within(needs, {}));
    return on_host.gravity() > on_nodes.gravity() ? on_host : on_nodes;
}

std::vector<MemoryPart> without_share_file(std::vector<MemoryPart> parts, const Definition& definition) {
    const auto file = std::find_if(parts.rbegin(), parts.rend(), [&](const MemoryPart& part) {
        return !part.page_size && part.bytes == share_device_bytes(definition);
    });
    if (file != parts.rend()) {
        parts.erase(std::prev(file.base()));
    }
    return parts;
}

/// libvirt's QEMU driver takes huge pages from a hugetlbfs of their size, unless the memory's source is memfd.
Findings check_hugetlbfs(const Memory& memory, const Definition& definition, const MemoryNeed& need) {
    const auto type = definition.root().attribute("type");
    if (type != "kvm" && type != "qemu") {
        return {};
    }
    const bool is_memfd = definition.root().child("memoryBacking").child("source").attribute("type") == "memfd";
    Findings findings;
    for (const auto& [size, bytes] : need.huge) {
        if (is_memfd && size != 0 && bytes % size != 0) { // QEMU rounds the size of a file up, but not of a memfd.
            findings.push_back(huge_pages_short(
                fmt::format("{} is not a whole number of pages of {}", format_bytes(bytes), format_bytes(size)),
                fmt::format("give the guest {} MiB, or smaller pages", (bytes / size + 1) * size >> 20U)));
        } else if (!is_memfd && memory.mounted_page_sizes && memory.huge_pages.contains(size) &&
                   !has(*memory.mounted_page_sizes, size)) {
            findings.push_back(huge_pages_short(
                "no hugetlbfs is mounted for pages of " + format_bytes(size),
                fmt::format("add <source type='memfd'/> to <memoryBacking>; or mount a hugetlbfs with pagesize={}K in "
                            "/etc/fstab, and restart libvirt",
                            size >> 10U)));
        }
    }
    return findings;
}

/// Checks the limits on the memory that QEMU may lock. With an IOMMU in the guest, VFIO counts the guest's RAM once for
/// each of the host's IOMMU groups, and libvirt allows for it once for each device.
Findings check_lock_limits(const Host& host, const Definition& definition, std::uint64_t ram, bool is_session) {
    std::set<std::optional<int>> groups;
    const auto separate = definition.devices().child("iommu") ? definition.host_addresses() : std::vector<PciAddress>();
    for (const PciAddress address : separate) {
        if (const PciDevice* device = host.find(address)) {
            groups.insert(device->iommu_group);
        }
    }
    const std::uint64_t locked = ram * std::max<std::size_t>(groups.size(), 1);
    const auto hard_limit = read_memory_demand(definition).hard_limit;
    Findings findings;
    if (hard_limit && *hard_limit < locked + qemu_overhead) {
        findings.push_back(memory_short(
            fmt::format("the domain's <hard_limit> of {} leaves QEMU no room beside {} of RAM{}",
                        format_bytes(*hard_limit), format_bytes(ram),
                        groups.size() > 1
                            ? fmt::format(", which counts {} times because the guest has an IOMMU", groups.size())
                            : ""),
            "remove <hard_limit>, or raise it to " + format_bytes(locked + libvirt_lock_margin)));
    }
    const std::uint64_t asked =
        hard_limit.value_or(ram * std::max<std::size_t>(separate.size(), 1) + libvirt_lock_margin);
    const auto allowed = host.platform->memory ? host.platform->memory->lock_limit : std::nullopt;
    if (is_session && allowed.value_or(0) < asked) {
        findings.push_back(memory_short(
            "a user's own libvirt (qemu:///session) cannot raise the limit on locked memory to " + format_bytes(asked),
            "use qemu:///system, or raise that user's memlock limit in /etc/security/limits.conf and log in again"));
    }
    return findings;
}

} // namespace

Finding numa_nodes_too_small(const NumberSet& nodes, std::uint64_t needed, std::uint64_t size) {
    return {codes::memory_short, "the guest's memory does not fit on the host's " + name_numa_nodes(nodes),
            fmt::format("the guest needs {} there, but the host has only {}", format_bytes(needed), format_bytes(size)),
            "lower <memory>, or name more nodes in <numatune>; if --numa chose the node, leave that option out, and if "
            "the domain has it already, first detach all its cards to clear it"};
}

Findings check_share_file_fits(const Host& host, const Definition& definition, StartTime time) {
    const std::uint64_t bytes = share_device_bytes(definition);
    if (bytes == 0 || !host.platform->memory) {
        return {};
    }
    const auto short_of = [&](std::uint64_t present, std::string_view state, std::string fix) {
        return Findings{{codes::memory_short, "the host has too little memory for the file of the guest's share",
                         fmt::format("QEMU allocates its {} when the guest starts, and the host has {} {}",
                                     format_bytes(bytes), format_bytes(present), state),
                         std::move(fix)}};
    };
    const MemorySupply supply = supply_of_host(*host.platform);
    Shortages found;
    if (bytes >= supply.total.value_or(UINT64_MAX)) {
        found.lasting = short_of(supply.total.value_or(0), "in all", "give the share a smaller --pinned");
    } else if (bytes > host.platform->memory->available) {
        found.passing = short_of(host.platform->memory->available, "free",
                                 "free some memory, or give the share a smaller --pinned");
    }
    return found.for_start(time);
}

Findings check_memory(const Host& host, const Definition& definition, StartTime time, bool is_session) {
    const std::vector<MemoryPart> parts = read_memory_parts(definition);
    const bool is_pinned = !definition.hostdevs().empty();
    Findings findings = check_share_file_fits(host, definition, time);
    if (host.platform->memory) {
        // A file that is too large by itself has its finding, and must not make the guest's RAM seem too large too.
        const NeedsByNodes needs =
            group_memory_parts(findings.empty() ? parts : without_share_file(parts, definition), *host.platform);
        append(findings, find_shortages(*host.platform, needs, is_pinned).for_start(time));
        append(findings, check_hugetlbfs(*host.platform->memory, definition, need_within(needs, {})));
    } else if (time != StartTime::after_shutdown) {
        findings.push_back(unchecked("the host's free memory"));
    }
    std::uint64_t ram = 0;
    for (const MemoryPart& part : parts) {
        ram += part.bytes;
    }
    const Findings limits = check_lock_limits(host, definition, ram, is_session);
    append(findings, is_pinned ? limits : as_warnings(limits));
    return findings;
}

Findings check_live_memory(const Host& host, const Definition& live, std::uint64_t resident) {
    if (!host.platform->memory) {
        return {unchecked("the host's free memory")};
    }
    std::uint64_t untouched = 0;
    for (const MemoryPart& part : read_memory_parts(live)) {
        untouched += part.page_size ? 0 : part.bytes; // libvirt has allocated all huge pages at the start.
    }
    untouched -= std::min(untouched, resident);
    Shortages found;
    SupplyCheck(supply_of_host(*host.platform), true, found).run({.ordinary = untouched, .total = untouched});
    return found.for_start(StartTime::now);
}

} // namespace gpuvm
