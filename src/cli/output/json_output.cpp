// The JSON that all results share, and the results that need only one short function.

#include "cli/output/json_output.hpp"

#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/host/dump.hpp"
#include "gpuvm/plan/share.hpp"

namespace gpuvm::cli {
namespace {

constexpr int output_schema_version = 1;

Json remedy_json(const Remedy& remedy) {
    return std::visit(
        Overloaded{[](const remedy::KernelArguments& arguments) {
                       return Json{{"kind", "kernel-arguments"}, {"add", arguments.add}, {"remove", arguments.remove}};
                   },
                   [](const remedy::FirmwareSetting& firmware) {
                       return Json{{"kind", "firmware-setting"}, {"setting", firmware.setting}};
                   },
                   [](const remedy::LoadModules& load) {
                       return Json{{"kind", "load-modules"}, {"modules", load.modules}};
                   },
                   [](const remedy::InstallPackages& install) {
                       return Json{{"kind", "install-packages"}, {"packages", install.packages}};
                   },
                   [](const remedy::EnableUnits& enable) {
                       return Json{{"kind", "enable-units"}, {"units", enable.units}};
                   },
                   [](const remedy::StartNetwork& network) {
                       return Json{{"kind", "start-network"}, {"name", network.name}};
                   },
                   [](const remedy::StartPool& pool) {
                       return Json{{"kind", "start-pool"}, {"name", pool.name}};
                   },
                   [](const remedy::JoinGroup& join) {
                       return Json{{"kind", "join-group"}, {"user", join.user}, {"group", join.group}};
                   }},
        remedy);
}

Json move_source_json(const MoveSource& source) {
    return {{"domain", source.domain}, {"pending_restart", source.pending_restart}, {"diff", or_null(source.diff)}};
}

Json findings_json(const std::vector<Finding>& findings) {
    Json list = Json::array();
    for (const Finding& finding : findings) {
        Json entry = error_json(finding);
        entry["severity"] = finding.severity == Severity::error ? "error" : "warning";
        if (finding.remedy) {
            entry["remedy"] = remedy_json(*finding.remedy);
        }
        list.push_back(entry);
    }
    return list;
}

} // namespace

Json given_share_json(const DomainShare& share) {
    return {{"gpus", share.gpus},
            {"memory_bytes", share.memory_bytes},
            {"pinned_bytes", share_pinned_bytes(share.file_bytes)},
            {"compute_percent", or_null(share.compute_percent)},
            {"mps", share.mps},
            {"from", share.from.empty() ? Json() : Json(share.from)}};
}

Json error_json(const Finding& finding) {
    return {{"code", finding.code.name}, {"message", finding.summary()}, {"fix", finding.fix}};
}

Json result_json(const Host& host) {
    return dump_host(host);
}

Json result_json(const DoctorReport& report) {
    return {{"passed", report.passed()},
            {"domain", or_null(report.domain)},
            {"gpus", cards_json(report.host, report.gpus)}};
}

Json result_json(const ChangeReport& report) {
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
            {"share", json_or_null(report.share, given_share_json)},
            {"share_choice", json_or_null(report.share_choice, share_choice_json)},
            {"diff", or_null(report.diff)},
            {"source", report.source ? move_source_json(*report.source) : Json()}};
}

Json result_json(const Rendered& rendered) {
    return {{"changed", rendered.changed}, {"xml", rendered.xml}, {"reasons", rendered.reasons}};
}

Json result_json(const Completions& completions) {
    return {{"words", completions.words}};
}

Json result_json(const PrepareReport& preparation) {
    const DriverRequirements& recipe = preparation.recipe;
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
              {"toolkit", recipe.toolkit},
              {"branch", or_null(recipe.branch)},
              {"docker", recipe.docker},
              {"share", recipe.is_for_share},
              {"scripts", preparation.scripts}}},
            {"script", preparation.dry_run ? Json(recipe.script()) : Json()},
            {"steps", steps},
            {"driver", or_null(preparation.driver)},
            {"rebooted", preparation.rebooted},
            {"pending_reboot", preparation.pending_reboot}};
}

std::string to_json_text(const Result& result) {
    Json json = std::visit([](const auto& value) { return result_json(value); }, result);
    if (!std::holds_alternative<Host>(result)) { // A dump is a stored format, with a version of its own.
        json.update({{"schema", output_schema_version}, {"findings", findings_json(result_findings(result))}});
    }
    return dump_json(json) + "\n";
}

std::string to_json_text(const Error& error) {
    Json json{{"schema", output_schema_version}, {"error", error_json(error.finding())}};
    if (!error.findings().empty() || error.exit() == Exit::refused || error.exit() == Exit::busy) {
        json["findings"] = findings_json(error.all_findings());
    }
    return dump_json(json) + "\n";
}

} // namespace gpuvm::cli
