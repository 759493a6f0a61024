#include "gpuvm/job/records/measurements.hpp"
#include "support/reports.hpp"

namespace gpuvm::test {
namespace {

using channel::ShareState;

constexpr std::int64_t share_bytes = std::int64_t{4} << 30U;

Criteria given_a_share() {
    return {.share = ExpectedShare{{at("81:00")}, share_bytes}};
}

/// Returns the report of a guest that has no GPU on its bus, and reaches a share of these cards of the host.
Records report_through_share(const Strings& cards = {"81:00"}) {
    Records records = report_of(Strings(cards.size(), "81:00"), cards.size());
    record<System>(records).pci.clear();
    Cuda& cuda = record<Cuda>(records);
    cuda.share = ShareState::served;
    cuda.library_path = "/usr/lib/gpuvm/libcuda.so.1";
    for (std::size_t index = 0; index < cards.size(); ++index) {
        cuda.devices[index].address = at(cards[index]);
        cuda.devices[index].uuid = "uuid of " + cards[index];
        cuda.devices[index].memory_bytes = share_bytes;
    }
    return records;
}

Records report_without_devices(Cuda cuda) {
    return {Start{}, System{}, Management{}, std::move(cuda), End{}};
}

/// Returns the only finding of a verdict that must have failed.
Finding only_failure(const Verdict& verdict) {
    REQUIRE_FALSE(verdict.passed());
    REQUIRE(verdict.findings().size() == 1);
    return verdict.findings().front();
}

} // namespace

TEST_CASE("a guest that sees the share that it was given passes") {
    const Verdict verdict = verdict_on(report_through_share(), "", given_a_share());
    CHECK(verdict.passed());
    CHECK(verdict.is_share);
    CHECK(verdict.findings().empty());
    CHECK(verdict.gpus.at(0).name == GpuName{.host = at("81:00")});
}

TEST_CASE("a guest that sees another share than it was given fails") {
    Records records = report_through_share();
    CudaDevice& device = record<Cuda>(records).devices[0];
    SECTION("on another card") {
        device.address = at("82:00");
    }
    SECTION("of another size") {
        device.memory_bytes += 1;
    }
    const Verdict verdict = verdict_on(records, "", given_a_share());
    CHECK(only_failure(verdict).message == "the guest sees another share than the host gave it");
    CHECK(verdict.gpus.empty());
}

TEST_CASE("a guest must see each card of its share, in any order") {
    const Criteria two{.share = ExpectedShare{{at("82:00"), at("81:00")}, share_bytes}};
    CHECK(contains(only_failure(verdict_on(report_through_share(), "", two)).cause, "1 in CUDA, and 2 in the share"));

    const Verdict verdict = verdict_on(report_through_share({"81:00", "82:00"}), "", two);
    CHECK(verdict.passed());
    CHECK(verdict.gpus.at(1).name == GpuName{.host = at("82:00")});
    CHECK_FALSE(verdict_on(report_through_share({"81:00", "83:00"}), "", two).passed());
}

TEST_CASE("a guest cannot escape the verdict on its attached GPU by claiming a share") {
    Records records = report_of({"81:00"}, 1);
    record<System>(records).is_set_up_for_share = true;
    CHECK_FALSE(verdict_on(records, hostdev_xml(0x81)).is_share);

    record<Cuda>(records).share = ShareState::served;
    for (const Criteria& criteria : {Criteria(), given_a_share()}) {
        const Verdict verdict = verdict_on(records, hostdev_xml(0x81), criteria);
        CHECK(only_failure(verdict).code == codes::driver_missing);
        CHECK_FALSE(verdict.is_share);
    }
    CHECK(only_failure(verdict_on(report_through_share(), "")).message == "the domain has no share");
}

TEST_CASE("each reason why a share cannot be reached has its own fix") {
    const Fault refused{FaultKind::cuda_error, "cuInit failed", 100};
    const auto in_state = [&](ShareState state) { return Cuda{.devices = {}, .fault = refused, .share = state}; };
    const std::vector<std::tuple<Cuda, Code, std::string>> cases{
        {{.devices = {}, .fault = Fault{FaultKind::no_library, "no such file"}},
         codes::driver_missing,
         "gpuvm prepare"},
        {{.devices = {}, .fault = refused, .library_path = "/usr/lib/libcuda.so.580"},
         codes::driver_missing,
         "remove that file"},
        {in_state(ShareState::no_device), codes::share_unusable, "start it again"},
        {in_state(ShareState::no_permission), codes::share_unusable, "group"},
        {in_state(ShareState::wrong_device), codes::share_unusable, "unset"},
        {in_state(ShareState::service_down), codes::share_unusable, "doctor"},
        {in_state(ShareState::other_version), codes::share_unusable, "the host's version"},
        {in_state(ShareState::served), codes::share_unusable, "doctor"}};
    for (const auto& [cuda, code, fix] : cases) {
        const Finding finding = only_failure(verdict_on(report_without_devices(cuda), "", given_a_share()));
        CAPTURE(finding.fix);
        CHECK(finding.code == code);
        CHECK(contains(finding.fix, fix));
    }
    Criteria pending = given_a_share();
    pending.share->awaits_restart = true;
    CHECK(only_failure(verdict_on(report_without_devices({}), "", pending)).cause ==
          "the domain got its share after it had started");
}

TEST_CASE("no fault on a share is met with advice about the guest's kernel or driver") {
    for (int kind = 0; kind <= static_cast<int>(FaultKind::sharing_failed); ++kind) {
        for (const int result : {2, 34, 46, 214, 221, 304, 802, 803, 999}) {
            Records records = report_through_share();
            outcome_of(records, Check::vector_add).fault = {static_cast<FaultKind>(kind), "why", result};
            const std::string fix = only_failure(verdict_on(records, "", given_a_share())).fix;
            CAPTURE(fix);
            for (const char* word : {"VFIO", "kernel", "nvidia-smi", "NVIDIA's driver", "/dev/nvidia", "reset"}) {
                CHECK_FALSE(contains(fix, word));
            }
        }
    }
}

TEST_CASE("rates beside other guests are not judged, and a share leaves the card's record alone") {
    Records records = report_through_share();
    outcome_of(records, Check::vector_add).metrics = {metric::bandwidth_gb_s.with(10), metric::percent_of_peak.with(3)};
    outcome_of(records, Check::memory).metrics = {metric::percent_of_memory.with(40)};
    Criteria criteria = given_a_share();
    criteria.baseline = {{{Check::vector_add, {{"made up", "uuid of 81:00"}}, false, {}, {{"bandwidth_gb_s", 300}}}}};
    const Verdict verdict = verdict_on(records, "", criteria);
    CHECK(verdict.passed());
    CHECK(verdict.findings().empty());
    CHECK(verdict.checks.back().status() == Status::skip);

    const Host host = sample_world().host;
    Measurements measurements;
    update_measurements(measurements, host, {.checks = {row_on("81:00", "memory", codes::memory_corrupt)}}, {});
    CHECK(update_measurements(measurements, host, verdict, {}).cards.empty());
    CHECK(measurements.at(at("81:00")).failures.size() == 1);
    CHECK(measurements.at(at("81:00")).rates.empty());
}

} // namespace gpuvm::test
