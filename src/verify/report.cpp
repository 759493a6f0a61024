#include "gpuvm/verify/report.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

namespace gpuvm {
namespace {

void require(bool condition, const char* otherwise) {
    if (!condition) {
        throw std::runtime_error(otherwise);
    }
}

Finding invalid(std::string cause) {
    return {codes::report_invalid, "the guest's report cannot be trusted", std::move(cause),
            "check that nothing else in the guest writes to the SSH session"};
}

std::string how_it_ended(const Session& session) {
    constexpr int by_signal = 128;
    std::string words(last_line(session.errors).substr(0, 300));
    if (!session.status) {
        return words;
    }
    std::string ending = fmt::format("it ended with status {}", *session.status);
    if (session.status == ssh_failed) {
        ending = "the connection was lost";
    } else if (session.status > by_signal) {
        ending = fmt::format("it was killed by signal {}", *session.status - by_signal);
    }
    return words.empty() ? ending : ending + ": " + words;
}

} // namespace

bool ReportReader::take(std::string_view line) {
    ++lines_;
    try {
        require(!ended_, "it goes on after its end");
        std::visit([this](auto record) { this->accept(std::move(record)); }, protocol::decode(line));
    } catch (const std::runtime_error& error) {
        report_.breakdown = invalid(fmt::format("line {}: {}", lines_, error.what()));
    }
    return !report_.breakdown;
}

void ReportReader::accept(protocol::System system) {
    require(!report_.system, "it describes the system twice");
    report_.system = std::move(system);
}

void ReportReader::accept(protocol::Cuda cuda) {
    require(report_.system && !report_.cuda, "its list of CUDA devices is out of place");
    require(cuda.devices.size() <= protocol::most_devices, "it lists more CUDA devices than a machine has");
    require(!cuda.fault || cuda.devices.empty(), "it lists CUDA devices, though CUDA did not start");
    report_.tasks = protocol::tasks_for(cuda.devices.size());
    report_.outcomes.resize(report_.tasks.size());
    report_.cuda = std::move(cuda);
}

void ReportReader::accept(protocol::Result result) {
    const auto task = std::find(report_.tasks.begin(), report_.tasks.end(), result.task);
    require(task != report_.tasks.end(), "it has the result of a check that was not asked for");
    auto& outcome = report_.outcomes.at(static_cast<std::size_t>(task - report_.tasks.begin()));
    require(!outcome, "it has a result twice");
    require(!result.outcome.skipped || task->check == protocol::Check::p2p, "it skips a check that cannot be skipped");
    log::debug("{} on device {} has ended", protocol::name_of(task->check), task->device);
    outcome = std::move(result.outcome);
}

void ReportReader::accept(protocol::End /*end*/) {
    require(report_.cuda && !has(report_.outcomes, std::nullopt), "it ends with results missing");
    ended_ = true;
}

ProbeReport ReportReader::finish(const Session& session) {
    if (report_.breakdown) {
        return report_;
    }
    if (session.flooded) {
        report_.breakdown = invalid(session.errors);
    } else if (!report_.system) {
        report_.breakdown = {codes::probe_not_started, "the probe did not start", how_it_ended(session),
                             "the guest needs sh, head and mktemp, and 10 MB in a folder where programs may run"};
    } else if (!ended_) {
        report_.breakdown = {codes::probe_died, "the probe stopped in the middle of its report", how_it_ended(session),
                             "look in the guest's dmesg for a crash, an Xid error or the out-of-memory killer"};
    }
    return report_;
}

} // namespace gpuvm
