#include "verify/judge.hpp"

#include "support/reports.hpp"

namespace gpuvm::test {
namespace {

std::string identical_gpus() {
    return hostdev_xml(0x82) + hostdev_xml(0xc1);
}

} // namespace

TEST_CASE("a guest with all that it was given passes") {
    const Verdict verdict = verdict_on(report_of({"82:00", "c1:00"}, 2), identical_gpus());
    CHECK(verdict.passed());
    CHECK(verdict.findings().empty());
    CHECK_FALSE(verdict.checks.front().gpu.host); // Without guest addresses, identical GPUs cannot be told apart.
}

TEST_CASE("identical GPUs are told apart by their path from the root bus") {
    const std::string placed = R"(
        <controller type='pci' index='1' model='pcie-root-port'>
          <address type='pci' bus='0' slot='2' function='1'/></controller>
        <controller type='pci' index='2' model='pcie-expander-bus'>
          <target busNr='128'/><address type='pci' bus='0' slot='3'/></controller>
        <controller type='pci' index='3' model='pcie-root-port'><address type='pci' bus='2' slot='0'/></controller>)" +
                               hostdev_xml(0x82, 0, "<address type='pci' bus='3' slot='0'/>") +
                               hostdev_xml(0xc1, 0, "<address type='pci' bus='1' slot='0'/>");
    Records records = report_of({"82:00", "c1:00"}, 2);
    std::vector<GuestDevice>& pci = record<System>(records).pci;
    pci[0].bridges = {at("00:02.1")};
    pci[1].bridges = {at("80:00.0")};
    const Verdict verdict = verdict_on(records, placed);
    CHECK(verdict.gpus.at(0).name.str() == "0000:01:00.0 (host 0000:c1:00.0)");
    CHECK(verdict.gpus.at(1).name.str() == "0000:02:00.0 (host 0000:82:00.0)");

    Records lacking = report_of({"82:00"}, 1);
    record<System>(lacking).pci[0].bridges = {at("00:02.1")};
    CHECK(verdict_on(lacking, placed).findings().at(0).message == "the guest lacks 0000:82:00.0 (Tesla T4)");
}

TEST_CASE("a GPU fails if it is missing from the PCI bus or from CUDA") {
    const Verdict on_pci = verdict_on(report_of({"82:00"}, 1), identical_gpus());
    CHECK(codes_of(on_pci.findings()) == Strings{"gpu-missing"});
    CHECK(on_pci.checks.at(1).status() == Status::fail);

    const Verdict in_cuda = verdict_on(report_of({"82:00", "c1:00"}, 1), identical_gpus());
    CHECK(in_cuda.findings().at(0).message == "CUDA does not see 0000:02:00.0");
    CHECK_FALSE(in_cuda.passed());
}

TEST_CASE("another CUDA device does not make up for the given one") {
    Records records = report_of({"81:00"}, 1);
    record<Cuda>(records).devices[0].address = at("09:00");
    CHECK(codes_of(verdict_on(records, hostdev_xml(0x81)).findings()) == Strings{"gpu-missing", "extra-gpu?"});
}

TEST_CASE("a domain's GPU may not be hidden from CUDA") {
    Records records = report_of({"82:00", "c1:00"}, 1);
    record<System>(records).visible_devices = "0";
    CHECK(verdict_on(records, identical_gpus()).findings().at(0).cause == "CUDA_VISIBLE_DEVICES is '0'");
}

TEST_CASE("a guest cannot store unknown or oversized settings in the host's records") {
    Records records = report_of({"81:00"}, 1);
    ManagedGpu& gpu = record<Management>(records).gpus.emplace_back(
        ManagedGpu{.address = at("01:00"), .settings = {{"ecc_mode", "on"}}});
    CHECK(verdict_on(records, hostdev_xml(0x81)).passed());
    SECTION("with an unknown setting") {
        gpu.settings["colour"] = "green";
    }
    SECTION("with an oversized setting") {
        gpu.settings["ecc_mode"].resize(1000, 'n');
    }
    CHECK(codes_of(verdict_on(records, hostdev_xml(0x81)).findings()) == Strings{"report-invalid"});
}

TEST_CASE("a missing PCI function fails, unless it was hidden on purpose") {
    const Records records = report_of({"01:00.0"}, 1);
    CHECK(codes_of(verdict_on(records, hostdev_xml(1) + hostdev_xml(1, 1)).findings()) == Strings{"gpu-missing"});
    CHECK(verdict_on(records, hostdev_xml(1) + hostdev_xml(1, 1, "<address type='unassigned'/>")).passed());
}

TEST_CASE("a BAR that the guest lacks is reported as the only cause") {
    Records records = report_of({"81:00"}, 0);
    GuestDevice& gpu = record<System>(records).pci[0];
    gpu.bars.pop_back(); // An unassigned BAR reads as zeros, and the driver then refuses the card.
    gpu.driver.reset();
    CHECK(codes_of(verdict_on(records, hostdev_xml(0x81)).findings()) == Strings{"bar-unassigned"});
}

TEST_CASE("no report with a line missing, doubled or cut off passes") {
    const Records whole = report_of({"82:00", "c1:00"}, 2);
    for (std::ptrdiff_t line = 0; line < std::ssize(whole); ++line) {
        CAPTURE(line);
        Records changed = whole;
        changed.erase(changed.begin() + line);
        CHECK_FALSE(verdict_on(changed, identical_gpus()).passed());
        changed = whole;
        changed.insert(changed.begin() + line, whole[static_cast<std::size_t>(line)]);
        CHECK(verdict_on(changed, identical_gpus()).findings().at(0).code == codes::report_invalid);
        CHECK(verdict_on({whole.begin(), whole.begin() + line}, identical_gpus()).findings().at(0).code ==
              (line == 0 ? codes::probe_not_started : codes::probe_died));
    }
}

TEST_CASE("a report may blame only a GPU that it has") {
    Records records = report_of({"81:00"}, 1);
    outcome_of(records, Check::vector_add).fault = {.kind = FaultKind::wrong_result, .message = "why", .device = 1};
    CHECK(codes_of(verdict_on(records, hostdev_xml(0x81)).findings()) == Strings{"report-invalid"});
}

TEST_CASE("a suite survives the probe's command line unchanged") {
    const Suite suite{{Check::p2p, Check::burn}, true, true, Duration(90'500), Duration(1)};
    const Strings arguments = suite.arguments();
    CHECK(Suite::parse({arguments.begin(), arguments.end()}) == suite);
    CHECK_FALSE(Suite::parse({"--checks=p2p,"}));
    for (const long milliseconds : {1000L, 59'999L, 60'001L, 86'400'007L}) {
        const Suite timed{.burn = Duration(milliseconds)};
        CHECK(timed.sample_interval() * max_samples >= timed.burn);
    }
}

TEST_CASE("a verdict does not pass unless a check that uses CUDA passed") {
    CHECK_FALSE(
        Verdict{.checks = {{"guest-pci"}, {"health"}, {require_row}, {.name = "p2p", .skipped = "why"}}}.passed());
}

} // namespace gpuvm::test
