#include "gpuvm/domain/hardware/memory.hpp"

#include "gpuvm/base/text.hpp"

namespace gpuvm {
namespace {

/// Returns the huge page size of a guest NUMA node, or of a guest without nodes. Returns nothing for normal pages.
std::optional<std::uint64_t> huge_page_size(const Definition& definition, std::optional<std::uint32_t> node) {
    const XmlElement backing = definition.root().child("memoryBacking").child("hugepages");
    const std::vector<XmlElement> pages = backing.children("page");
    std::optional<std::uint64_t> size = backing && pages.empty() ? std::optional<std::uint64_t>(0) : std::nullopt;
    for (const XmlElement page : pages) {
        const auto nodes = page.attribute("nodeset");
        if (!nodes || definition.number_set(page, "nodeset").contains(node.value_or(0))) {
            size = read_bytes(definition, page, page.attribute("size").value_or(""));
            if (nodes) {
                break;
            }
        }
    }
    constexpr std::uint64_t normal_page_size = 4096;
    return size == normal_page_size ? std::nullopt : size;
}

} // namespace

/// libvirt's units are b or bytes, KB for 1000 bytes, k or KiB for 1024 bytes, and so on up to exabytes.
std::uint64_t read_bytes(const Definition& definition, XmlElement element, const std::string& digits) {
    const std::string unit = lower(element.attribute("unit").value_or("KiB"));
    const std::size_t power = unit.empty() ? 1 : std::string_view("bkmgtpe").find(unit.front());
    auto bytes = parse_number<std::uint64_t>(trim(digits));
    const std::uint64_t base = unit.size() == 2 ? 1000 : 1024;
    for (std::size_t step = 0; bytes && step < power; ++step) {
        if (power == std::string_view::npos || __builtin_mul_overflow(*bytes, base, &*bytes)) {
            bytes.reset();
        }
    }
    if (!bytes) {
        definition.reject(element, "the element's value is not an amount of memory");
    }
    return *bytes;
}

MemoryDemand read_memory_demand(const Definition& definition) {
    MemoryDemand demand;
    const auto add = [&](std::uint64_t bytes, std::optional<std::uint32_t> node) {
        demand.total += bytes;
        if (const auto size = huge_page_size(definition, node)) {
            demand.huge[*size] += bytes;
        }
    };
    const XmlElement root = definition.root();
    std::uint32_t position = 0;
    for (const XmlElement cell : root.child("cpu").child("numa").children("cell")) {
        add(read_bytes(definition, cell, cell.attribute("memory").value_or("")),
            definition.number(cell, "id", 10).value_or(position));
        ++position;
    }
    // <memory> is the sum of the NUMA nodes and of any DIMMs.
    if (const XmlElement memory = root.child("memory")) {
        if (const std::uint64_t bytes = read_bytes(definition, memory, memory.text()); bytes > demand.total) {
            add(bytes - demand.total, std::nullopt);
        }
    }
    if (const XmlElement limit = root.child("memtune").child("hard_limit")) {
        demand.hard_limit = read_bytes(definition, limit, limit.text());
    }
    return demand;
}

} // namespace gpuvm
