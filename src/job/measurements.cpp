#include "gpuvm/job/measurements.hpp"

#include "gpuvm/apply/card_records.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/verify/rates.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

void take_check(Measurement& measurement, const Verdict& verdict, const CheckResult& check) {
    if (check.loopback) {
        return;
    }
    for (const Rate& rate : all_rates()) {
        const auto figure = protocol::number(check.metrics, rate.metric);
        if (check.is(rate.check) && figure && has_sound_rates(verdict, check)) {
            measurement.rates[fmt::format("{}.{}", check.name, rate.metric)] = *figure;
        }
    }
    // A failure may be the other card's, or the board's, so only a pass says something about this one.
    if (check.is(protocol::Check::p2p) && check.status() == Status::pass) {
        measurement.p2p = true;
    }
}

} // namespace

std::vector<PciAddress> update_measurements(Measurements& measurements, const Host& host, const Verdict& verdict,
                                            Time time) {
    std::vector<PciAddress> updated;
    for (const Card& card : host.cards()) {
        const auto is_about = [&](const CheckResult& check) { return check.gpu.host == card.gpu; };
        if (std::ranges::none_of(verdict.checks, is_about)) {
            continue;
        }
        const PciDevice& device = host.at(card.gpu);
        const Measurement* earlier = record_of(measurements, device);
        Measurement measurement = earlier != nullptr ? *earlier : Measurement{device.identity()};
        measurement.time = time;
        measurement.passed = verdict.passed() || verdict.has_failure();
        for (const CheckResult& check : verdict.checks) {
            const bool concerns_it = is_about(check) || check.peer.host == card.gpu || !check.gpu;
            const bool is_criterion = check.name == require_row;
            measurement.passed = measurement.passed && !(check.failure && concerns_it && !is_criterion);
            if (is_about(check)) {
                take_check(measurement, verdict, check);
            }
        }
        for (const TestedGpu& gpu : verdict.gpus) {
            // An instance has a part of the card's memory, and is gone by the next guest.
            if (gpu.name.host == card.gpu && gpu.device.name.find(" MIG ") == std::string::npos) {
                measurement.cuda = gpu.device;
            }
        }
        measurements[card.gpu] = measurement;
        updated.push_back(card.gpu);
    }
    return updated;
}

void record_measurements(const Path& state_dir, const Host& host, const Verdict& verdict) {
    Measurements measurements = load_measurements(state_dir);
    try {
        for (const PciAddress gpu : update_measurements(measurements, host, verdict, current_time())) {
            store_measurement(state_dir, measurements.at(gpu));
        }
    } catch (const Error& error) {
        log::debug("{}", error.what());
    }
}

Verdict verify_and_record(const Sources& sources, const std::string& domain, const VisitOptions& options,
                          const Criteria& criteria) {
    // Read-write, since libvirt asks the guest agent on no other kind of connection.
    const virt::Connection connection(sources.uri, virt::Access::read_write);
    const Host host = observe_host(sources);
    Verdict verdict = verify_domain(host, connection.find(domain), options, criteria);
    if (!sources.host_file) {
        record_measurements(sources.state_dir.value(), host, verdict);
    }
    return verdict;
}

} // namespace gpuvm
