// The JSON of `shell`, `exec`, `cp` and `status`.

#include "cli/output/json_output.hpp"

namespace gpuvm::cli {
namespace {

Json guest_status_json(const Host& host, const GuestStatus& guest) {
    const auto verdict_json = [&](const GuestVerdict& verdict) {
        return Json{{"time", format_time(verdict.time)},
                    {"passed", verdict.passed},
                    {"code", or_null(verdict.code)},
                    {"same_gpus", guest.verdict_is_for_these_gpus}};
    };
    return {{"name", guest.name},
            {"uuid", guest.uuid},
            {"state", guest.state},
            {"address", guest.address ? Json(guest.address->host) : Json()},
            {"address_source", guest.address ? Json(guest.address->source) : Json()},
            {"gpus", cards_json(host, guest.gpus)},
            {"share", json_or_null(guest.share, guest_share_json)},
            {"pending",
             {{"attach", to_json_value(guest.pending.attach)},
              {"detach", to_json_value(guest.pending.detach)},
              {"settings", guest.pending.settings}}},
            {"image", or_null(guest.image)},
            {"verdict", json_or_null(guest.verdict, verdict_json)}};
}

} // namespace

Json result_json(const SessionReport& report) {
    return {{"status", report.status()},
            {"command_status", or_null(report.command_status)},
            {"error", json_or_null(report.error, error_json)},
            {"domain", or_null(report.domain)},
            {"address", or_null(report.address)}};
}

Json result_json(const CopyReport& report) {
    const auto item_json = [](const CopyReport::Item& item) {
        return Json{{"source", item.source.string()}, {"target", item.target.string()}};
    };
    return {{"dry_run", report.dry_run},
            {"domain", report.domain},
            {"direction", report.direction == CopyDirection::to_guest ? "to-guest" : "from-guest"},
            {"copies", json_array_from(report.items, item_json)}};
}

Json result_json(const StatusReport& report) {
    return {{"guests", json_array_from(report.guests, [&](const GuestStatus& guest) {
                 return guest_status_json(report.host, guest);
             })}};
}

Json result_json(const SshConfigReport& report) {
    const auto host_json = [&](const SshHost& host) {
        return Json{{"domain", host.domain},
                    {"uuid", host.uuid},
                    {"host", host.alias()},
                    {"user", or_null(host.user)},
                    {"identity_file", or_null(host.identity_file)},
                    {"known_hosts_file", (report.folder / host.known_hosts_name()).string()}};
    };
    return {{"hosts", json_array_from(report.hosts, host_json)}, {"ssh_config", report.text}};
}

} // namespace gpuvm::cli
