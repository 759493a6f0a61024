#include "support/reports.hpp"

namespace gpuvm::test {
namespace {

Strings codes_against_baseline(const Baseline& baseline, Check check, const metric::Real& key, double rate) {
    Records records = report_of({"81:00"}, 1);
    put(outcome_of(records, check).metrics, key, rate);
    return codes_of(verdict_on(records, hostdev_xml(0x81), {.baseline = baseline}).findings());
}

} // namespace

TEST_CASE("a card is compared with its own baseline rate, or else with the slowest of its model") {
    const auto row = [](const char* uuid, double rate) {
        return Baseline::Row{Check::memory, {{"made up", uuid}}, false, {}, {{"bandwidth_gb_s", rate}}};
    };
    Baseline baseline{{row("one", 100), row("two", 80)}};
    CHECK(codes_against_baseline(baseline, Check::memory, metric::bandwidth_gb_s, 72).empty());
    CHECK(codes_against_baseline(baseline, Check::memory, metric::bandwidth_gb_s, 71.9) ==
          Strings{"slower-than-baseline"});
    baseline.rows.push_back(row("uuid of 81:00", 200));
    CHECK(codes_against_baseline(baseline, Check::memory, metric::bandwidth_gb_s, 170) ==
          Strings{"slower-than-baseline"});
    CHECK(codes_against_baseline(baseline, Check::vector_add, metric::bandwidth_gb_s, 500) ==
          Strings{"baseline-mismatch"});
}

TEST_CASE("copy rates of another machine are compared with a wider tolerance") {
    Baseline baseline{{{Check::host_transfer, {{"made up", "other"}}, false, {}, {{"from_gpu_gb_s", 54}}}}};
    CHECK(codes_against_baseline(baseline, Check::host_transfer, metric::from_gpu_gb_s, 32).empty());
    baseline.rows[0].cards[0].uuid = "uuid of 81:00";
    CHECK(codes_against_baseline(baseline, Check::host_transfer, metric::from_gpu_gb_s, 32) ==
          Strings{"slower-than-baseline"});
}

TEST_CASE("sizes are as on a card's label, unless they say otherwise") {
    CHECK(parse_bytes("80G") == 80'000'000'000U);
    CHECK(parse_bytes("1.5 tb") == 1'500'000'000'000U);
    CHECK(parse_bytes("24GiB") == std::uint64_t{24} << 30U);
    for (const char* text : {"80", "G", "-1G", ".G", "1.2.3G", "1e3G", "80Gx", "4000000000T"}) {
        CHECK_FALSE(parse_bytes(text));
    }
}

TEST_CASE("a card meets a requirement for the memory on its label, but not for more") {
    const auto meets = [](std::int64_t mebibytes, const char* requirement) {
        Records records = report_of({"81:00"}, 1);
        record<Cuda>(records).devices[0].memory_bytes = mebibytes << 20U;
        return verdict_on(records, hostdev_xml(0x81), {.requirements = {parse_requirement(requirement)}}).passed();
    };
    // What CUDA gets of a T4, an L4, an L40S, a P4 and an H100.
    for (const auto& [mebibytes, label, more] : {std::tuple(14912, "memory=16G", "memory=17G"),
                                                 {22565, "memory=24G", "memory=23.9G"},
                                                 {45589, "memory=48G", "memory=48Gi"},
                                                 {7612, "memory=8G", "memory=9G"},
                                                 {81079, "memory=80G", "memory=87G"}}) {
        CAPTURE(label);
        CHECK(meets(mebibytes, label));
        CHECK_FALSE(meets(mebibytes, more));
    }
    CHECK_FALSE(meets(6, "memory=1G"));
}

TEST_CASE("a GPU's features follow from its compute capability and its name") {
    const auto can = [](const char* name, protocol::Version capability, Feature feature) {
        return has_feature({.address = {}, .name = name, .capability = capability}, feature);
    };
    CHECK_FALSE(can("Tesla P100", {6, 0}, Feature::int8));
    CHECK(can("Tesla P4", {6, 1}, Feature::int8));
    CHECK(can("Tesla V100", {7, 0}, Feature::tensor));
    CHECK_FALSE(can("Tesla V100", {7, 0}, Feature::tensor_int8));
    CHECK(can("Tesla T4", {7, 5}, Feature::tensor_int8));
    CHECK_FALSE(can("Tesla T4", {7, 5}, Feature::tensor_bf16));
    CHECK_FALSE(can("NVIDIA GeForce GTX 1660", {7, 5}, Feature::tensor));
    CHECK_FALSE(can("NVIDIA T400 4GB", {7, 5}, Feature::tensor));
    CHECK(can("NVIDIA B200", {10, 0}, Feature::tensor_tf32));
}

TEST_CASE("an old driver refuses new PTX in either of two ways") {
    for (const auto& [result, version, code] :
         {std::tuple(222, 12, "driver-too-old"), {218, 10, "driver-too-old"}, {218, 12, "cuda-error"}}) {
        Records records = report_of({"81:00"}, 1);
        record<Cuda>(records).version = {version, 0};
        outcome_of(records, Check::compute).fault = {FaultKind::cuda_error, "refused", result};
        CHECK(codes_of(verdict_on(records, hostdev_xml(0x81)).findings()) == Strings{code});
    }
}

TEST_CASE("a fault of one GPU explains nothing on another") {
    Records records = report_of({"82:00", "c1:00"}, 2);
    outcome_of(records, Check::vector_add, 0).fault = {FaultKind::wrong_result, "sums"};
    outcome_of(records, Check::vector_add, 1).fault = {FaultKind::wrong_result, "sums"};
    outcome_of(records, Check::compute, 1).fault = {FaultKind::timed_out, "silence"};
    put(outcome_of(records, Check::health, 1).metrics, metric::ecc_uncorrected, 3);
    CHECK(codes_of(verdict_on(records, hostdev_xml(0x82) + hostdev_xml(0xc1)).findings()) ==
          Strings{"wrong-result", "ecc-error"});
}

} // namespace gpuvm::test
