#include "gpuvm/verify/rates.hpp"
#include "support/reports.hpp"

namespace gpuvm::test {

TEST_CASE("every check has its own name, and a task unless the probe's facts alone decide it") {
    const std::vector<Task> tasks = list_tasks({checks_in_level(protocol::Level::stress)}, 2);
    for (const CheckInfo& info : all_checks()) {
        CAPTURE(info.name);
        CHECK(check_named(info.name) == info.check);
        CHECK_FALSE(info.summary.empty());
        CHECK((std::ranges::count(tasks, info.check, &Task::check) == 0) == (info.stage == protocol::Stage::discovery));
    }
}

TEST_CASE("the rates that baselines and the cards' records store keep their names") {
    Strings names;
    for (const Rate& rate : all_rates()) {
        names.push_back(std::string(name_of(rate.check)) + "." + rate.metric);
    }
    CHECK(names == Strings{"vector-add.bandwidth_gb_s", "p2p.copy_gb_s", "p2p.store_gb_s", "memory.bandwidth_gb_s",
                           "host-transfer.to_gpu_gb_s", "host-transfer.from_gpu_gb_s", "compute.fp32_gflops",
                           "compute.fp64_gflops", "compute.int8_gops", "compute.tensor_fp16_gflops",
                           "compute.tensor_bf16_gflops", "compute.tensor_tf32_gflops", "compute.tensor_int8_gops",
                           "multi-gpu.all_reduce_gb_s", "burn.gflops"});
}

TEST_CASE("a fix gives the gpuvm prepare command only for a domain whose name is known") {
    CHECK(install_driver_fix({.is_domain = true, .domain = "my vm"}).ends_with("; run: gpuvm prepare 'my vm'"));
    CHECK_FALSE(contains(install_driver_fix({}), "gpuvm prepare"));
}

} // namespace gpuvm::test
