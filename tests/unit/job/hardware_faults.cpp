#include "job/records/hardware_faults.hpp"

#include "support/reports.hpp"

namespace gpuvm::test {

TEST_CASE("only a fault of a card's own hardware puts it in quarantine") {
    const Host host = sample_world().host;
    const auto blamed = [&](const CheckResult& row) {
        return find_hardware_faults(host, {.checks = {row, row}}).size();
    };
    for (const Code code : {codes::wrong_result, codes::memory_corrupt, codes::sm_faulty, codes::ecc_error,
                            codes::remap_failed, codes::memory_worn, codes::inforom_corrupt, codes::gpu_lost}) {
        CHECK(blamed(row_on("81:00", "memory", code)) == 1);
    }
    for (const Code code : {codes::p2p_corrupt, codes::link_degraded, codes::transfer_corrupt, codes::fabric_not_ready,
                            codes::driver_missing, codes::gpu_missing, codes::check_timeout, codes::requirement_unmet,
                            codes::nvlink_down, codes::reset_needed, codes::gpu_start_failed}) {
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

} // namespace gpuvm::test
