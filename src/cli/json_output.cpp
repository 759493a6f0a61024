#include "gpuvm/base/json.hpp"
#include "gpuvm/cli/result.hpp"
#include "gpuvm/host/dump.hpp"
#include "gpuvm/host/topology.hpp"

namespace gpuvm::cli {
namespace {

constexpr int schema = 1;

Json error_json(const Finding& finding) {
    return {{"code", finding.code.name}, {"message", finding.summary()}, {"fix", finding.fix}};
}

Json findings_json(const std::vector<Finding>& findings) {
    Json list = Json::array();
    for (const Finding& finding : findings) {
        Json entry = error_json(finding);
        entry["severity"] = finding.severity == Severity::error ? "error" : "warning";
        list.push_back(entry);
    }
    return list;
}

Json function_json(const PciDevice& device) {
    Json json = device.identity();
    json.update({{"driver", or_null(device.driver)}, {"iommu_group", or_null(device.iommu_group)}});
    return json;
}

Json card_json(const Host& host, const Card& card) {
    const PciDevice& gpu = host.at(card.gpu);
    Json json = function_json(gpu);
    json.update({{"model", or_null(gpu.model)}, {"numa_node", or_null(gpu.numa_node)}, {"functions", card.functions}});
    return json;
}

Json listed_json(const Inventory& inventory, const Card& card) {
    const std::vector<std::string> owners = inventory.owners(card);
    const Binding binding = inventory.binding(card);
    Json json = card_json(inventory.world.host, card);
    json.update({{"link", or_null(inventory.world.host.at(card.gpu).link)},
                 {"domain", owners.empty() ? Json() : Json(owners.front())},
                 {"domains", owners},
                 {"owner_known", inventory.owners_known},
                 {"pinned", binding.pinned},
                 {"release_pending", binding.release_pending}});
    return json;
}

Json body(const Listing& listing) {
    Json gpus = Json::array();
    for (const Card& card : listing.cards) {
        gpus.push_back(listed_json(listing.inventory, card));
    }
    return {{"gpus", gpus}};
}

Json body(const CardDetails& details) {
    const Host& host = details.inventory.world.host;
    Json devices = Json::array();
    for (const PciAddress address : details.card.functions) {
        devices.push_back(function_json(host.at(address)));
        devices.back()["usage"] = host.at(address).usage;
    }
    Json gpu = listed_json(details.inventory, details.card);
    gpu.update({{"bars", host.at(details.card.gpu).bars},
                {"devices", devices},
                {"group_neighbours", host.neighbours_of(details.card)}});
    return {{"gpus", Json::array({gpu})}};
}

Json body(const Topology& topology) {
    const Host& host = topology.inventory.world.host;
    Json json{{"nodes", Json::array()},
              {"gpus", Json::array()},
              {"nics", Json::array()},
              {"nvswitches", Json::array()},
              {"distances", Json::array()}};
    for (const auto& [id, node] : host.platform.nodes) {
        json["nodes"].push_back({{"id", id}, {"cpus", format_number_set(node.cpus())}, {"memory_bytes", node.memory}});
    }
    for (const PciAddress address : topology.devices) {
        const PciDevice& device = host.at(address);
        Json entry = listed_json(topology.inventory, {address, topology.unit_of(address).functions});
        entry.update({{"root_complex", root_complex_of(device).bus_str()}, {"switches", switches_above(device)}});
        json[device.pci_class.is_display() ? "gpus" : (device.is_nvswitch() ? "nvswitches" : "nics")].push_back(entry);
    }
    const std::vector<PciAddress> gpus = topology.gpus();
    for (const PciAddress gpu : gpus) {
        Json& row = json["distances"].emplace_back(Json::array());
        for (const PciAddress other : gpus) {
            row.push_back(name_of(distance_between(host.at(gpu), host.at(other))));
        }
    }
    return json;
}

Json body(const Host& host) {
    return dump_host(host);
}

Json cards_json(const Host& host, const std::vector<PciAddress>& gpus) {
    Json list = Json::array();
    for (const PciAddress address : gpus) {
        const auto card = host.card_with(address); // A detached card may have left the host.
        list.push_back(card ? card_json(host, *card) : Json{{"address", address}});
    }
    return list;
}

Json body(const Checkup& checkup) {
    return {{"passed", checkup.passed()},
            {"domain", or_null(checkup.domain)},
            {"gpus", cards_json(checkup.host, checkup.gpus)}};
}

Json body(const ChangeReport& report) {
    Json steps = Json::array();
    Json file_steps = Json::array();
    for (const Step& step : report.steps) {
        (is_on_file(step.action) ? file_steps : steps)
            .push_back({{"action", name_of(step.action)},
                        {"device", or_null(step.device)},
                        {"description", step.description}});
    }
    return {{"changed", report.changed},
            {"dry_run", report.dry_run},
            {"pending_restart", report.pending_restart},
            {"pending_reboot", report.pending_reboot},
            {"domain", or_null(report.domain)},
            {"gpus", cards_json(report.host, report.gpus)},
            {"steps", steps},
            {"file_steps", file_steps},
            {"reasons", report.reasons},
            {"diff", or_null(report.diff)}};
}

Json body(const Rendered& rendered) {
    return {{"changed", rendered.changed}, {"xml", rendered.xml}, {"reasons", rendered.reasons}};
}

Json check_json(const Verdict& verdict, const CheckResult& check) {
    Json json{{"name", check.name},
              {"gpu", or_null(check.gpu.guest)},
              {"peer", or_null(check.peer.guest)},
              {"host_gpu", or_null(check.gpu.host)},
              {"host_peer", or_null(check.peer.host)},
              {"loopback", check.loopback},
              {"status", name_of(check.status())},
              {"code", nullptr},
              {"explained_by", check.explained_by ? Json(verdict.checks.at(*check.explained_by).name) : Json()},
              {"warnings", Json::array()},
              {"seconds", check.seconds},
              {"metrics", protocol::metrics_json(check.metrics)}};
    for (const Finding& warning : check.warnings) {
        json["warnings"].push_back(warning.code.name);
    }
    for (const protocol::Metrics& sample : check.samples) {
        json["samples"].push_back(protocol::metrics_json(sample));
    }
    if (check.failure) {
        json.update(error_json(*check.failure));
    } else if (check.skipped) {
        json["reason"] = *check.skipped;
    }
    return json;
}

Json body(const Verdict& verdict) {
    Json checks = Json::array();
    for (const CheckResult& check : verdict.checks) {
        checks.push_back(check_json(verdict, check));
    }
    Json devices = Json::array();
    for (const TestedGpu& gpu : verdict.gpus) {
        devices.push_back({{"gpu", or_null(gpu.name.guest)},
                           {"host_gpu", or_null(gpu.name.host)},
                           {"name", gpu.device.name},
                           {"uuid", gpu.device.uuid},
                           {"in_use", gpu.in_use}});
    }
    return {{"passed", verdict.passed()},
            {"domain", or_null(verdict.domain)},
            {"address", verdict.address ? Json(verdict.address->host) : Json()},
            {"address_source", verdict.address ? Json(verdict.address->source) : Json()},
            {"devices", devices},
            {"checks", checks}};
}

Json body(const CheckList& list) {
    Json checks = Json::array();
    for (const protocol::CheckInfo& info : protocol::all_checks()) {
        checks.push_back({{"name", info.name},
                          {"level", name_of(info.level)},
                          {"needs_cuda", info.needs_cuda},
                          {"selected", list.selected.contains(info.check)},
                          {"summary", info.summary}});
    }
    return {{"checks", checks}};
}

} // namespace

std::string to_json_text(const Result& result) {
    Json json = std::visit([](const auto& value) { return body(value); }, result);
    if (!std::holds_alternative<Host>(result)) { // A dump is a stored format, with a version of its own.
        json.update({{"schema", schema}, {"findings", findings_json(findings_of(result))}});
    }
    return dump_json(json) + "\n";
}

std::string to_json_text(const Error& error) {
    Json json{{"schema", schema}, {"error", error_json(error.finding())}};
    if (!error.findings().empty() || error.exit() == Exit::refused || error.exit() == Exit::busy) {
        json["findings"] = findings_json(findings_of(error));
    }
    return dump_json(json) + "\n";
}

} // namespace gpuvm::cli
