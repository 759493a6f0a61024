#include "gpuvm/job/records/measurements.hpp"

#include "support/reports.hpp"

namespace gpuvm::test {
namespace {

CheckResult pair_row(const char* gpu, const char* peer, std::optional<Code> failure = {}) {
    CheckResult row = row_on(gpu, "p2p", failure);
    row.peer = {at("02:00"), at(peer)};
    return row;
}

/// A host and its measurements, to which a test adds one verdict after another.
struct History {
    Host host = sample_world().host;
    Measurements measurements = {};

    /// Adds a verdict, and returns the codes of the warnings.
    Strings add(const Verdict& verdict) {
        return codes_of(update_measurements(measurements, host, verdict, {}).warnings);
    }

    [[nodiscard]] Strings failures(const char* gpu) const {
        Strings names;
        for (const FailedCheck& failure :
             measurements.contains(at(gpu)) ? measurements.at(at(gpu)).failures : std::vector<FailedCheck>()) {
            names.push_back(failure.str());
        }
        return names;
    }
};

} // namespace

TEST_CASE("each card has its own record of the last verification") {
    History history;
    Verdict verdict{.checks = {row_on("81:00", "vector-add"), row_on("01:00", "vector-add", codes::wrong_result)}};
    verdict.checks[0].metrics["bandwidth_gb_s"] = 150.0;
    verdict.gpus.push_back({verdict.checks[0].gpu, {at("01:00"), "Tesla P4"}});
    history.add(verdict);
    CHECK(history.measurements.at(at("81:00")).passed());
    CHECK(history.failures("01:00") == Strings{"vector-add (wrong-result)"});

    // A guest without a driver says nothing new about the card's kind or its rates.
    history.add({.checks = {row_on("81:00", "guest-pci", codes::driver_missing)}});
    const Measurement& later = history.measurements.at(at("81:00"));
    CHECK_FALSE(later.passed());
    CHECK(later.cuda.value().name == "Tesla P4");
    CHECK(later.rates.at("vector-add.bandwidth_gb_s") == 150.0);

    history.add({.checks = {row_on("82:00", "guest-pci")}});
    CHECK_FALSE(history.measurements.contains(at("82:00")));
}

TEST_CASE("a failure between two cards is cleared only by those two") {
    History history;
    history.add({.checks = {pair_row("81:00", "82:00", codes::p2p_corrupt), pair_row("82:00", "81:00")}});
    CHECK(history.failures("82:00") == Strings{"p2p with 0000:81:00.0 (p2p-corrupt)"});
    CHECK(history.add({.checks = {pair_row("81:00", "c1:00"), pair_row("81:00", "81:00")}}) ==
          Strings{"failed-earlier?"});
    CHECK(history.failures("81:00").size() == 1);
    SECTION("when they pass") {
        history.add({.checks = {pair_row("81:00", "82:00")}});
    }
    SECTION("or when the other has left the host") {
        history.host.devices.erase(at("82:00"));
        history.add({.checks = {row_on("81:00", "vector-add")}});
    }
    CHECK(history.failures("81:00").empty());
}

TEST_CASE("a card's bad memory is not held against its peer") {
    History history;
    Verdict verdict{
        .checks = {row_on("82:00", "memory", codes::memory_corrupt), pair_row("81:00", "82:00", codes::p2p_corrupt)}};
    verdict.checks[1].explained_by = 0;
    history.add(verdict);
    CHECK(history.failures("81:00").empty());
    CHECK(history.failures("82:00") == Strings{"memory (memory-corrupt)"});
}

TEST_CASE("a failure of an unknown check is cleared by the standard level") {
    History history;
    history.measurements[at("81:00")] = {.device = history.host.at(at("81:00")).identity(), .failures = {{}}};
    CHECK(history.add({.checks = {row_on("81:00", "vector-add"), row_on("81:00", "health")}}) ==
          Strings{"failed-earlier?"});
    CHECK(history.add({.checks = {row_on("81:00", "memory"), row_on("81:00", "compute")}}).empty());
    CHECK(history.failures("81:00").empty());
}

TEST_CASE("another card of the same model in the slot starts with an empty record") {
    History history;
    Verdict verdict{.checks = {row_on("81:00", "memory", codes::memory_corrupt)}};
    const GpuName name = verdict.checks[0].gpu;
    verdict.gpus = {{name, {at("01:00"), "Tesla P4"}}};
    verdict.cards = {{name, "GPU-1", false, {{"vbios_version", "1"}}}};
    history.add(verdict);
    verdict.checks = {row_on("81:00", "vector-add")};
    verdict.cards[0].settings["vbios_version"] = "2";
    CHECK(History(history).add(verdict) == Strings{"failed-earlier?", "settings-changed?"});
    verdict.cards[0].uuid = "GPU-2";
    CHECK(history.add(verdict).empty());
    CHECK(history.failures("81:00").empty());
}

} // namespace gpuvm::test
