#include "gpuvm/job/records/measurements.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/edit/share.hpp"
#include "gpuvm/engine/store/card_records.hpp"
#include "gpuvm/engine/store/guest_verdict.hpp"
#include "gpuvm/verify/rates.hpp"
#include "job/records/failed_checks.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

void record_check(Measurement& measurement, const Verdict& verdict, const CheckResult& check) {
    if (check.loopback) {
        return;
    }
    for (const Rate& rate : all_rates()) {
        const auto figure = rate.value_in(check);
        if (figure && has_comparable_rates(verdict, check)) {
            measurement.rates[fmt::format("{}.{}", check.name, rate.metric)] = *figure;
        }
    }
    // A p2p failure may be the fault of the other card or of the board, so only a pass is recorded.
    if (check.is(protocol::Check::p2p) && check.status() == Status::pass) {
        measurement.p2p = true;
    }
    if (const auto lanes = protocol::value(check.metrics, metric::lanes_under_load); lanes > 0 && !check.failure) {
        measurement.lanes_under_load = static_cast<int>(lanes);
    }
}

void record_gpu_results(Measurement& measurement, const Verdict& verdict, const TestedGpu& gpu) {
    // A MIG instance or a vGPU has only a part of the card's memory and speed, and the next guest may have the whole
    // card.
    if (gpu.device.is_instance() || gpu.is_vgpu) {
        return;
    }
    measurement.cuda = gpu.device;
    for (const CheckResult& check : verdict.checks) {
        if (check.gpu == gpu.name) {
            record_check(measurement, verdict, check);
        }
    }
}

void record_settings(Measurement& measurement, const NvmlCard& seen, Findings& warnings) {
    std::vector<std::string> changes;
    for (const auto& [name, setting] : seen.settings) {
        std::string& known = measurement.settings.try_emplace(name, setting).first->second;
        if (known != setting) {
            changes.push_back(
                fmt::format("its {} was '{}', and is '{}'", protocol::setting_title(name), known, setting));
            known = setting;
        }
    }
    if (!changes.empty()) {
        warnings.push_back(
            as_warning({codes::settings_changed,
                        "settings of " + seen.name.str() + " have changed since its last verify", join(changes, "; "),
                        "the card keeps these settings from one guest to the next; if the change was not intended, set "
                        "ECC back with 'nvidia-smi -e' "
                        "and MIG with 'nvidia-smi -mig', and find out who had the card"}));
    }
}

void record_failures(Measurement& measurement, const Verdict& verdict, const Host& host, Findings& warnings) {
    const PciAddress card = measurement.device.address;
    const std::vector<FailedCheck> fresh = failed_checks(verdict, card);
    std::erase_if(measurement.failures, [&](const FailedCheck& old) {
        const auto replaces = [&](const FailedCheck& one) {
            return one.check == old.check && one.peer == old.peer && one.metric == old.metric &&
                   (old.under_mig || !one.under_mig);
        };
        return is_cleared(old, verdict, host, card) || std::ranges::any_of(fresh, replaces);
    });
    if (fresh.empty() && !measurement.failures.empty()) {
        const FailedCheck& first = measurement.failures.front();
        warnings.push_back(as_warning(
            {codes::failed_earlier, fmt::format("the host's card {} has failed {} earlier", card.str(), first.str()),
             "the card has not passed the whole of that check since then",
             fmt::format("verify the card with {}, or put it in quarantine; run: {}",
                         first.check.empty() ? "--level standard" : "--check device-query," + first.check,
                         gpuvm_command({"quarantine", "add", card.str()}))}));
    }
    std::ranges::copy_if(fresh, std::back_inserter(measurement.failures),
                         [&](const FailedCheck& one) { return !has(measurement.failures, one); });
}

/// Fills in the host addresses of a verdict from this machine, where each GPU's guest address is its host address.
Verdict with_host_addresses(Verdict verdict) {
    for (CheckResult& check : verdict.checks) {
        check.gpu.host = check.gpu.guest;
        check.peer.host = check.peer.guest;
    }
    for (TestedGpu& gpu : verdict.gpus) {
        gpu.name.host = gpu.name.guest;
    }
    for (NvmlCard& card : verdict.cards) {
        card.name = {.host = card.name.guest};
    }
    return verdict;
}

} // namespace

MeasurementUpdate update_measurements(Measurements& measurements, const Host& host, const Verdict& verdict, Time time) {
    MeasurementUpdate update;
    // A share tests only a part of the card, beside other guests. Nor may one guest mark a card that others depend on.
    if (verdict.is_share) {
        return update;
    }
    for (const Card& card : host.cards()) {
        const auto is_about = [&](const CheckResult& check) { return check.gpu.host == card.gpu; };
        const auto tested =
            std::ranges::find_if(verdict.gpus, [&](const TestedGpu& one) { return one.name.host == card.gpu; });
        const auto seen =
            std::ranges::find_if(verdict.cards, [&](const NvmlCard& one) { return one.name.host == card.gpu; });
        const PciDevice& device = host.at(card.gpu);
        const Measurement* earlier = find_card_record(measurements, device);
        // Another card of the same model may have taken the slot.
        if (earlier != nullptr && seen != verdict.cards.end() && !earlier->uuid.empty() && !seen->uuid.empty() &&
            earlier->uuid != seen->uuid) {
            earlier = nullptr;
        }
        // A card's first record needs a result, since a record without a failure counts as a pass.
        const bool has_result = tested != verdict.gpus.end() || !failed_checks(verdict, card.gpu).empty();
        if (std::ranges::none_of(verdict.checks, is_about) || (earlier == nullptr && !has_result)) {
            continue;
        }
        Measurement measurement = earlier != nullptr ? *earlier : Measurement{device.identity()};
        measurement.device = device.identity();
        measurement.time = time;
        record_failures(measurement, verdict, host, update.warnings);
        if (seen != verdict.cards.end()) {
            measurement.uuid = seen->uuid.empty() ? measurement.uuid : seen->uuid;
            record_settings(measurement, *seen, update.warnings);
        }
        if (tested != verdict.gpus.end()) {
            record_gpu_results(measurement, verdict, *tested);
        }
        measurements[card.gpu] = measurement;
        update.cards.push_back(card.gpu);
    }
    return update;
}

Findings record_measurements(const Path& state_dir, const Host& host, const Verdict& verdict) {
    Measurements measurements = load_measurements(state_dir);
    const MeasurementUpdate update = update_measurements(measurements, host, verdict, current_time());
    try {
        for (const PciAddress gpu : update.cards) {
            store_measurement(state_dir, measurements.at(gpu));
        }
    } catch (const Error& error) {
        log::debug("{}", error.what());
    }
    return update.warnings;
}

void record_guest_verdict(const Path& state_dir, const virt::Domain& guest, const Verdict& verdict) {
    const Findings findings = verdict.findings();
    const auto error = std::ranges::find(findings, Severity::error, &Finding::severity);
    try {
        const Definition live(guest.live_xml());
        std::vector<PciAddress> functions = live.host_addresses();
        if (const auto share = read_running_share(live, Definition(guest.stored_xml_without_secrets()))) {
            std::ranges::copy(share->gpus, std::back_inserter(functions));
        }
        store_guest_verdict(state_dir, guest.uuid(),
                            {current_time(), verdict.passed(),
                             error != findings.end() ? std::optional<std::string>(error->code.name) : std::nullopt,
                             functions});
    } catch (const Error& failure) {
        log::debug("{}", failure.what());
    }
}

Criteria with_earlier_link_widths(Criteria criteria, const Path& state_dir, const Host& host) {
    for (const auto& [address, earlier] : load_measurements(state_dir)) {
        const PciDevice* device = host.find(address);
        if (device != nullptr && device->matches(earlier.device) && earlier.lanes_under_load) {
            criteria.earlier_links[address] = {earlier.uuid, *earlier.lanes_under_load};
        }
    }
    return criteria;
}

Verdict verify_and_record(const Sources& sources, const std::string& domain, const ConnectOptions& options,
                          const Criteria& criteria) {
    // The connection is read-write, since libvirt asks the guest agent on no other kind.
    const virt::Connection connection(sources.uri, virt::Access::read_write);
    const Host host = observe(sources, {.models = true}).host;
    if (sources.host_file) {
        return verify_domain(host, connection.find(domain), options, criteria);
    }
    const Path& state_dir = sources.state_dir.value();
    const virt::Domain guest = connection.find(domain);
    Verdict verdict = verify_domain(host, guest, options, with_earlier_link_widths(criteria, state_dir, host));
    record_guest_verdict(state_dir, guest, verdict);
    append(verdict.warnings, record_measurements(state_dir, host, verdict));
    return verdict;
}

Verdict verify_and_record_local(const Sources& sources, const Criteria& criteria, Duration fabric_timeout) {
    const Host host = observe(sources, {}).host;
    const Path& state_dir = sources.state_dir.value();
    Verdict verdict = verify(run_on_this_machine, with_earlier_link_widths(criteria, state_dir, host), fabric_timeout);
    append(verdict.warnings, record_measurements(state_dir, host, with_host_addresses(verdict)));
    return verdict;
}

} // namespace gpuvm
