#include "gpuvm/verify/judge.hpp"

#include "support/planning.hpp"

namespace gpuvm::test {
namespace {

using namespace protocol;
using Records = std::vector<Record>;

/// The report of a guest that has these host devices at buses 1, 2, ..., and in which CUDA sees the first `seen`.
Records report_of(const Strings& devices, std::size_t seen) {
    const Host host = sample_world().host;
    System system;
    Cuda cuda;
    for (const std::string& name : devices) {
        const PciDevice& device = host.at(at(name));
        const PciAddress address{.bus = static_cast<std::uint8_t>(system.pci.size() + 1)};
        system.pci.push_back({{address, device.id, device.pci_class}, "nvidia", device.bars});
        if (cuda.devices.size() < seen) {
            cuda.devices.push_back({address, "made up"});
        }
    }
    Records records{system, cuda};
    for (const Task& task : tasks_for(seen)) {
        records.emplace_back(Result{task, {}});
    }
    records.emplace_back(End{});
    return records;
}

Verdict verdict_on(const Records& records, const std::string& hostdevs) {
    ReportReader reader;
    for (const Record& record : records) {
        if (!reader.take(trim(encode(record)))) {
            break;
        }
    }
    const Definition definition(domain_xml(hostdevs));
    return judge(reader.finish({Session::Stage::reporting, 0}), expect(sample_world().host, definition, definition));
}

std::string twins() {
    return hostdev_xml(0x82) + hostdev_xml(0xc1);
}

} // namespace

TEST_CASE("a guest with all that it was given passes") {
    const Verdict verdict = verdict_on(report_of({"82:00", "c1:00"}, 2), twins());
    CHECK(verdict.passed());
    CHECK(verdict.findings().empty());
    CHECK_FALSE(verdict.checks.front().host_gpu); // Twins cannot be told apart.
}

TEST_CASE("a GPU may go missing at either level") {
    const Verdict on_pci = verdict_on(report_of({"82:00"}, 1), twins());
    CHECK(codes_of(on_pci.findings()) == Strings{"gpu-missing"});
    CHECK(on_pci.checks.at(1).status() == Status::fail);

    const Verdict in_cuda = verdict_on(report_of({"82:00", "c1:00"}, 1), twins());
    CHECK(in_cuda.findings().at(0).message == "CUDA does not see 0000:02:00.0");
    CHECK_FALSE(in_cuda.passed());
}

TEST_CASE("another CUDA device does not make up for the given one") {
    Records records = report_of({"81:00"}, 1);
    std::get<Cuda>(records[1]).devices[0].address = at("09:00");
    CHECK(codes_of(verdict_on(records, hostdev_xml(0x81)).findings()) == Strings{"gpu-missing", "extra-gpu?"});
}

TEST_CASE("a missing function, unless it was hidden on purpose") {
    const Records records = report_of({"01:00.0"}, 1);
    CHECK(codes_of(verdict_on(records, hostdev_xml(1) + hostdev_xml(1, 1)).findings()) == Strings{"gpu-missing"});
    CHECK(verdict_on(records, hostdev_xml(1) + hostdev_xml(1, 1, "<address type='unassigned'/>")).passed());
}

TEST_CASE("a BAR that the guest lacks is the one cause") {
    Records records = report_of({"81:00"}, 0);
    GuestDevice& gpu = std::get<System>(records[0]).pci[0];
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
        CHECK_FALSE(verdict_on(changed, twins()).passed());
        changed = whole;
        changed.insert(changed.begin() + line, whole[static_cast<std::size_t>(line)]);
        CHECK(verdict_on(changed, twins()).findings().at(0).code == codes::report_invalid);
        CHECK(verdict_on({whole.begin(), whole.begin() + line}, twins()).findings().at(0).code ==
              (line == 0 ? codes::probe_not_started : codes::probe_died));
    }
}

TEST_CASE("skips and guest-pci alone are no pass") {
    CHECK_FALSE(Verdict{.checks = {{guest_pci_check}, {.name = "p2p", .skipped = "why"}}}.passed());
}

} // namespace gpuvm::test
