#include "gpuvm/host/dump.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/base/user_json.hpp"

namespace gpuvm {

constexpr int dump_version = 1;

void to_json(Json& json, const Link& link) {
    json = {{"speed_gt_s", link.speed_gt_s},          {"width", link.width},
            {"max_speed_gt_s", link.max_speed_gt_s},  {"max_width", link.max_width},
            {"slot_width", or_null(link.slot_width)}, {"slot_speed_gt_s", or_null(link.slot_speed_gt_s)}};
}

void from_json(const Json& json, Link& link) {
    link = {field<double>(json, "speed_gt_s"),       field<int>(json, "width"),
            field<double>(json, "max_speed_gt_s"),   field<int>(json, "max_width"),
            optional_field<int>(json, "slot_width"), optional_field<double>(json, "slot_speed_gt_s")};
}

void to_json(Json& json, const Holder& holder) {
    json = {{"pid", holder.pid}, {"name", holder.name}, {"unit", or_null(holder.unit)}};
}

void from_json(const Json& json, Holder& holder) {
    holder = {field<int>(json, "pid"), field<std::string>(json, "name"), optional_field<std::string>(json, "unit")};
}

void to_json(Json& json, const Usage& usage) {
    json = {{"holders", or_null(usage.holders)},
            {"services", usage.services},
            {"display", or_null(usage.display)},
            {"modeset", usage.modeset},
            {"persistence",
             usage.persistence == Persistence::unknown ? Json() : Json(usage.persistence == Persistence::on)}};
}

void from_json(const Json& json, Usage& usage) {
    usage = {optional_field<std::vector<Holder>>(json, "holders"), field(json, "services", std::vector<std::string>()),
             optional_field<std::string>(json, "display"), field(json, "modeset", false), Persistence::unknown};
    if (const auto on = optional_field<bool>(json, "persistence")) {
        usage.persistence = *on ? Persistence::on : Persistence::off;
    }
}

void to_json(Json& json, const Condition& condition) {
    json = {{"answers", or_null(condition.answers)},
            {"resettable", or_null(condition.resettable)},
            {"behind_bridge", condition.behind_bridge},
            {"reserved_regions", or_null(condition.reserved_regions)},
            {"virtual_functions", condition.virtual_functions},
            {"mediated_devices", condition.mediated_devices},
            {"overridden", condition.overridden},
            {"capabilities", or_null(condition.capabilities)}};
}

void from_json(const Json& json, Condition& condition) {
    condition = {
        optional_field<bool>(json, "answers"), optional_field<bool>(json, "resettable"),
        field(json, "behind_bridge", false),   optional_field<std::vector<std::string>>(json, "reserved_regions"),
        field(json, "virtual_functions", 0),   field(json, "mediated_devices", std::vector<std::string>()),
        field(json, "overridden", false),      optional_field<std::vector<int>>(json, "capabilities")};
}

void to_json(Json& json, const Memory& memory) {
    json = {{"available_bytes", memory.available},
            {"default_huge_page_bytes", memory.default_huge_page},
            {"huge_pages", Json::array()}};
    for (const auto& [size, count] : memory.free_huge_pages) {
        json["huge_pages"].push_back({{"bytes", size}, {"free", count}});
    }
}

void from_json(const Json& json, Memory& memory) {
    memory = {field<std::uint64_t>(json, "available_bytes"), field<std::uint64_t>(json, "default_huge_page_bytes", 0)};
    for (const Json& pool : field(json, "huge_pages", std::vector<Json>())) {
        memory.free_huge_pages[field<std::uint64_t>(pool, "bytes")] = field<std::uint64_t>(pool, "free");
    }
}

namespace {

Json nodes_json(const NumaNodes& nodes) {
    Json list = Json::array();
    for (const auto& [id, node] : nodes) {
        list.push_back({{"id", id}, {"memory_bytes", node.memory}, {"cores", node.cores}});
    }
    return list;
}

NumaNodes nodes_field(const Json& json) {
    NumaNodes nodes;
    for (const Json& entry : field(json, "numa_nodes", std::vector<Json>())) {
        NumaNode& node = nodes[field<std::uint32_t>(entry, "id")];
        node = {field(entry, "cores", std::vector<NumberSet>()), field<std::uint64_t>(entry, "memory_bytes", 0)};
        std::erase(node.cores, NumberSet());
    }
    return nodes;
}

} // namespace

void to_json(Json& json, const Platform& platform) {
    json = {{"cpu_vendor", or_null(platform.cpu_vendor)},
            {"interrupt_remapping", or_null(platform.interrupt_remapping)},
            {"unsafe_interrupts", platform.unsafe_interrupts},
            {"memory", or_null(platform.memory)},
            {"hook_calls", or_null(platform.hook_calls)},
            {"address_bits", or_null(platform.address_bits)},
            {"gigabyte_pages", or_null(platform.gigabyte_pages)},
            {"numa_nodes", nodes_json(platform.nodes)}};
}

void from_json(const Json& json, Platform& platform) {
    platform = {optional_field<std::string>(json, "cpu_vendor"),
                optional_field<bool>(json, "interrupt_remapping"),
                field(json, "unsafe_interrupts", false),
                optional_field<Memory>(json, "memory"),
                optional_field<std::vector<std::string>>(json, "hook_calls"),
                optional_field<std::uint32_t>(json, "address_bits"),
                optional_field<bool>(json, "gigabyte_pages"),
                nodes_field(json)};
}

void to_json(Json& json, const PciDevice& device) {
    json = device.identity();
    if (device.pci_class.is_bridge()) {
        return;
    }
    json.update({{"readable", device.readable},
                 {"virtual_function", device.virtual_function},
                 {"driver", or_null(device.driver)},
                 {"iommu_group", or_null(device.iommu_group)},
                 {"usage", device.usage.value_or({})},
                 {"condition", device.condition.value_or({})},
                 {"model", or_null(device.model)},
                 {"numa_node", or_null(device.numa_node)},
                 {"link", or_null(device.link)},
                 {"bars", device.bars},
                 {"bridges", device.bridges.value_or({})},
                 {"iommu_bits", or_null(device.iommu_bits)}});
}

void from_json(const Json& json, PciDevice& device) {
    device = {json.get<PciIdentity>(),
              field(json, "readable", true),
              field(json, "virtual_function", false),
              optional_field<std::string>(json, "driver"),
              optional_field<int>(json, "iommu_group"),
              optional_field<std::string>(json, "model"),
              optional_field<int>(json, "numa_node"),
              optional_field<Link>(json, "link"),
              field(json, "bars", std::vector<Bar>()),
              field(json, "usage", Usage{}),
              field(json, "condition", Condition{}),
              field(json, "bridges", std::vector<PciAddress>()),
              optional_field<std::uint32_t>(json, "iommu_bits")};
}

Json dump_host(const Host& host) {
    Json devices = Json::array();
    for (const auto& [address, device] : host.devices) {
        devices.push_back(device);
    }
    return {{"schema", dump_version},
            {"architecture", host.architecture},
            {"iommu_table", or_null(host.iommu_table)},
            {"kernel_arguments", host.kernel_arguments},
            {"platform", *host.platform},
            {"devices", devices}};
}

Host parse_host_dump(std::string_view text, const std::string& name) {
    try {
        const Json json = parse_user_json(text);
        require_known_version(name, field<int>(json, "schema"), dump_version);
        Host host{{},
                  field<std::string>(json, "architecture"),
                  optional_field<std::string>(json, "iommu_table"),
                  field(json, "kernel_arguments", std::vector<std::string>()),
                  field(json, "platform", Platform{})};
        for (PciDevice& device : field<std::vector<PciDevice>>(json, "devices")) {
            const PciAddress address = device.address;
            if (!host.devices.emplace(address, std::move(device)).second) {
                throw JsonError(address.str() + " is listed twice");
            }
        }
        return host;
    } catch (const JsonError& error) {
        throw Error(codes::bad_host_file, name + " is not a host dump", error.what(),
                    "make one with 'gpuvm dump-host > FILE'");
    }
}

Host read_host_dump(const Path& path) {
    return parse_host_dump(read_user_file(path, limits::json_bytes, codes::bad_host_file), user_file_name(path));
}

} // namespace gpuvm
