#include "cli/output/text_output.hpp"
#include "gpuvm/base/json.hpp"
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

Json lease_json(const Lease& lease) {
    return {{"name", lease.id.name()},
            {"state", lease.state()},
            {"for", lease.domain},
            {"user", lease.user},
            {"pid", lease.pid},
            {"count", lease.count},
            {"since", format_time(lease.since)},
            {"kept_until", lease.kept_until ? Json(format_time(*lease.kept_until)) : Json()}};
}

Json quarantine_json(const Quarantine& quarantine) {
    Json json = quarantine.device;
    json.update({{"since", format_time(quarantine.since)},
                 {"reason", quarantine.reason},
                 {"code", or_null(quarantine.code)},
                 {"job", or_null(quarantine.job)},
                 {"evidence", quarantine.evidence}});
    return json;
}

Json measurement_json(const Measurement& last) {
    Json failures = Json::array();
    for (const FailedCheck& one : last.failures) {
        failures.push_back({{"check", one.check.empty() ? Json() : Json(one.check)},
                            {"peer", or_null(one.peer)},
                            {"code", one.code.empty() ? Json() : Json(one.code)}});
    }
    return {{"time", format_time(last.time)},
            {"passed", last.passed()},
            {"failures", failures},
            {"settings", last.settings},
            {"rates", last.rates}};
}

Json records_json(const World& world, const PciDevice& gpu) {
    const Lease* lease = world.lease_on(gpu.address);
    const Quarantine* quarantine = record_of(*world.quarantines, gpu);
    const Measurement* last = record_of(*world.measurements, gpu);
    return {{"job", lease != nullptr ? lease_json(*lease) : Json()},
            {"quarantine", quarantine != nullptr ? quarantine_json(*quarantine) : Json()},
            {"last_verify", last != nullptr ? measurement_json(*last) : Json()}};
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
    json.update(records_json(inventory.world, inventory.world.host.at(card.gpu)));
    return json;
}

Json body(const Listing& listing) {
    Json gpus = Json::array();
    for (const Card& card : listing.cards) {
        gpus.push_back(listed_json(listing.inventory, card));
    }
    Json waiting = Json::array();
    for (const Lease& lease : *listing.inventory.world.leases) {
        if (lease.waits()) {
            waiting.push_back(lease_json(lease));
        }
    }
    return {{"gpus", gpus}, {"waiting", waiting}};
}

Json body(const CardDetails& details) {
    const Host& host = details.inventory.world.host;
    Json devices = Json::array();
    for (const PciAddress address : details.card.functions) {
        devices.push_back(function_json(host.at(address)));
        devices.back()["usage"] = *host.at(address).usage;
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
    for (const auto& [id, node] : host.platform->nodes) {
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

Json body(const DoctorReport& checkup) {
    return {{"passed", checkup.passed()},
            {"domain", or_null(checkup.domain)},
            {"gpus", cards_json(checkup.host, checkup.gpus)}};
}

Json body(const ChangeReport& report) {
    Json steps = Json::array();
    Json file_steps = Json::array();
    for (const StepReport& step : report.steps) {
        (step.changes_file ? file_steps : steps)
            .push_back({{"action", step.action}, {"device", or_null(step.device)}, {"description", step.description}});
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
    Json untested = Json::array();
    for (const Untested& entry : verdict.untested) {
        Json gpus = Json::array();
        for (const GpuName& gpu : entry.gpus) {
            gpus.push_back({{"gpu", or_null(gpu.guest)}, {"host_gpu", or_null(gpu.host)}});
        }
        untested.push_back({{"what", entry.what}, {"gpus", gpus}, {"reason", entry.reason}});
    }
    return {{"passed", verdict.passed()},
            {"domain", or_null(verdict.domain)},
            {"address", verdict.address ? Json(verdict.address->host) : Json()},
            {"address_source", verdict.address ? Json(verdict.address->source) : Json()},
            {"devices", devices},
            {"checks", checks},
            {"not_tested", untested}};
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

Json body(const Completions& completions) {
    return {{"words", completions.words}};
}

Json body(const JobReport& report) {
    Json json{{"status", report.status()},        {"job_status", or_null(report.job_status)},
              {"phase", name_of(report.phase)},   {"error", report.error ? error_json(*report.error) : Json()},
              {"dry_run", report.dry_run},        {"template", or_null(report.template_name)},
              {"domain", or_null(report.domain)}, {"gpus", cards_json(report.host, report.gpus)},
              {"reasons", report.reasons},        {"verify", nullptr},
              {"quarantined", Json::array()},     {"kept", nullptr},
              {"seconds", Json::object()}};
    if (report.verdict) {
        json["verify"] = body(*report.verdict);
    }
    json["health_after"] = report.health_after ? body(*report.health_after)["checks"] : Json();
    for (const Quarantine& quarantine : report.quarantined) {
        json["quarantined"].push_back(quarantine_json(quarantine));
    }
    if (report.kept) {
        json["kept"] = {{"until", format_time(report.kept->until)}, {"login", or_null(report.kept->login)}};
    }
    for (const auto& [phase, time] : report.times) {
        json["seconds"][std::string(name_of(phase))] = std::chrono::duration<double>(time).count();
    }
    return json;
}

Json body(const QuarantineReport& report) {
    Json gpus = Json::array();
    for (const auto& [address, quarantine] : report.quarantines) {
        gpus.push_back(quarantine_json(quarantine));
    }
    return {{"changed", report.changed}, {"gpus", gpus}};
}

Json body(const Preparation& preparation) {
    const Recipe& recipe = preparation.recipe;
    Json steps = Json::array();
    for (const std::string& step : preparation.steps) {
        steps.push_back({{"description", step}});
    }
    return {{"changed", !preparation.steps.empty()},
            {"dry_run", preparation.dry_run},
            {"domain", preparation.domain},
            {"recipe",
             {{"flavour", name_of(recipe.flavour)},
              {"oldest_branch", recipe.oldest_branch},
              {"newest_branch", or_null(recipe.newest_branch)},
              {"fabric_manager", recipe.fabric},
              {"subnet_manager", recipe.subnet_manager},
              {"toolkit", recipe.toolkit}}},
            {"script", preparation.dry_run ? Json(recipe.script()) : Json()},
            {"steps", steps},
            {"driver", or_null(preparation.driver)},
            {"rebooted", preparation.rebooted},
            {"pending_reboot", preparation.pending_reboot}};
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
        json["findings"] = findings_json(error.all_findings());
    }
    return dump_json(json) + "\n";
}

} // namespace gpuvm::cli
