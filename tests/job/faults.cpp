#include "gpuvm/job/faults.hpp"

#include "gpuvm/job/measurements.hpp"
#include "support/planning.hpp"

namespace gpuvm::test {
namespace {

CheckResult row_on(const char* gpu, std::string_view check, std::optional<Code> failure = {}) {
    CheckResult row{check, {at("01:00"), at(gpu)}};
    if (failure) {
        row.fail({*failure, "made up", "", ""});
    }
    return row;
}

} // namespace

TEST_CASE("only a fault of a card's own is held against it") {
    const Host host = sample_world().host;
    const auto blamed = [&](const CheckResult& row) { return own_faults(host, {.checks = {row, row}}).size(); };
    for (const Code code : {codes::wrong_result, codes::memory_corrupt, codes::sm_faulty, codes::ecc_error,
                            codes::remap_failed, codes::gpu_lost}) {
        CHECK(blamed(row_on("81:00", "memory", code)) == 1);
    }
    for (const Code code :
         {codes::p2p_corrupt, codes::link_degraded, codes::transfer_corrupt, codes::fabric_not_ready,
          codes::driver_missing, codes::gpu_missing, codes::check_timeout, codes::requirement_unmet}) {
        CHECK(blamed(row_on("81:00", "memory", code)) == 0);
    }
    CHECK(blamed(row_on("81:00", "multi-gpu", codes::wrong_result)) == 0);
    CheckResult row = row_on("81:00", "compute", codes::wrong_result);
    SECTION("explained by another failure") {
        row.explained_by = 0;
    }
    SECTION("on a card that is not known") {
        row.gpu.host.reset();
    }
    CHECK(blamed(row) == 0);
}

TEST_CASE("each card's last verify is its own") {
    const Host host = sample_world().host;
    Verdict verdict{.checks = {row_on("81:00", "vector-add"), row_on("01:00", "vector-add", codes::wrong_result)}};
    verdict.checks[0].metrics["bandwidth_gb_s"] = 150.0;
    verdict.gpus.push_back({verdict.checks[0].gpu, {at("01:00"), "Tesla P4"}});
    Measurements measurements;
    CHECK(update_measurements(measurements, host, verdict, {}).size() == 2);
    CHECK(measurements.at(at("81:00")).passed);
    CHECK_FALSE(measurements.at(at("01:00")).passed);

    // A guest without a driver says nothing new about the card's kind or its rates.
    update_measurements(measurements, host, {.checks = {row_on("81:00", "guest-pci", codes::driver_missing)}}, {});
    const Measurement& later = measurements.at(at("81:00"));
    CHECK_FALSE(later.passed);
    CHECK(later.cuda.value().name == "Tesla P4");
    CHECK(later.rates.at("vector-add.bandwidth_gb_s") == 150.0);
}

} // namespace gpuvm::test
