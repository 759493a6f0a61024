#include "verify/report_reader.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/nvidia/kernel_log.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

// A report opens with Start, System, Management and Cuda, which are also the first alternatives of Record.
constexpr std::size_t opening_records = 4;

void require(bool condition, const char* complaint) {
    if (!condition) {
        throw std::runtime_error(complaint);
    }
}

void require_bounded(const protocol::KernelMessages& log) {
    const auto is_short = [](const std::string& message) { return message.size() <= nvidia::max_driver_message_bytes; };
    require(!log || (log->size() <= nvidia::max_driver_messages && std::ranges::all_of(*log, is_short)),
            "the report has more of the kernel's log than the probe sends");
}

Finding invalid_report(std::string cause) {
    return {codes::report_invalid, "the guest's report cannot be trusted", std::move(cause),
            "check that nothing else in the guest writes to the SSH session"};
}

std::string describe_session_end(const SessionResult& session) {
    constexpr int by_signal = 128;
    std::string last_error(last_line(session.errors).substr(0, 300));
    if (!session.status) {
        return last_error;
    }
    std::string ending = fmt::format("the probe ended with status {}", *session.status);
    if (session.status == ssh_failed) {
        ending = "the connection was lost";
    } else if (session.status > by_signal) {
        ending = fmt::format("the probe was killed by signal {}", *session.status - by_signal);
    }
    return last_error.empty() ? ending : ending + ": " + last_error;
}

} // namespace

bool ReportReader::take(std::string_view line) {
    try {
        require(!ended_, "the report continues after its last record");
        protocol::Record record = protocol::decode(line);
        require(std::min(record.index(), opening_records) == std::min(lines_, opening_records),
                "the report's records are out of order");
        std::visit([this](auto held) { this->accept(std::move(held)); }, std::move(record));
    } catch (const std::runtime_error& error) {
        report_.report_failure = invalid_report(fmt::format("line {}: {}", lines_ + 1, error.what()));
    }
    ++lines_;
    return !report_.report_failure;
}

void ReportReader::accept(protocol::Start /*start*/) {}

void ReportReader::accept(protocol::System system) {
    require_bounded(system.kernel_log);
    report_.facts.system = std::move(system);
    report_.has_system = true;
}

void ReportReader::accept(protocol::Management management) {
    require(management.gpus.size() + management.refused.size() <= protocol::max_devices,
            "the report lists more GPUs than a machine has");
    for (const protocol::ManagedGpu& gpu : management.gpus) {
        // The UUID and the settings are stored on the host, so a guest must not make them large.
        constexpr std::size_t max_length = 256;
        const auto is_known_setting = [](const auto& entry) {
            return !protocol::setting_title(entry.first).empty() && entry.second.size() <= max_length;
        };
        require(gpu.uuid.size() <= max_length && std::ranges::all_of(gpu.settings, is_known_setting),
                "the report has a setting or a UUID that no card has");
    }
    report_.facts.management = std::move(management);
}

void ReportReader::accept(protocol::Cuda cuda) {
    require(cuda.devices.size() <= protocol::max_devices, "the report lists more CUDA devices than a machine has");
    require(!cuda.fault || cuda.devices.empty(), "the report lists CUDA devices, though CUDA did not start");
    for (const protocol::Task& task : protocol::list_tasks(suite_, cuda.devices.size())) {
        report_.tasks.push_back({task});
    }
    report_.facts.cuda = std::move(cuda);
}

TaskReport& ReportReader::open_task(const protocol::Task& task) {
    const auto found = std::find_if(report_.tasks.begin(), report_.tasks.end(),
                                    [&](const TaskReport& entry) { return entry.task == task; });
    require(found != report_.tasks.end(), "the report has a check that was not asked for");
    require(!found->outcome, "the report has more about a check after that check's result");
    return *found;
}

void ReportReader::accept(protocol::TaskStarted begun) {
    require(!std::exchange(open_task(begun.task).begun, true), "the report begins a check twice");
}

void ReportReader::accept(protocol::Sample sample) {
    TaskReport& entry = open_task(sample.task);
    require(entry.begun && info_of(entry.task.check).runs_for_duration && entry.samples.size() < protocol::max_samples,
            "the report has a sample where none belongs");
    entry.samples.push_back(std::move(sample.metrics));
}

void ReportReader::accept(protocol::Result result) {
    TaskReport& entry = open_task(result.task);
    const protocol::Outcome& outcome = result.outcome;
    require(entry.begun || (outcome.skipped && !outcome.fault),
            "the report has the result of a check that never began");
    require(!outcome.skipped || entry.task.check != protocol::Check::device_query,
            "the report skips a check that cannot be skipped");
    require(!outcome.fault || outcome.fault->device.value_or(0) < report_.facts.cuda.devices.size(),
            "the report blames a GPU that it does not list");
    entry.outcome = std::move(result.outcome);
}

void ReportReader::accept(protocol::End end) {
    require_bounded(end.kernel_log);
    report_.facts.log_during_checks = std::move(end.kernel_log);
    const auto has_result = [](const TaskReport& entry) { return entry.outcome.has_value(); };
    require(std::all_of(report_.tasks.begin(), report_.tasks.end(), has_result),
            "the report ends with results missing");
    ended_ = true;
}

std::optional<double> ReportReader::fraction_done() const {
    if (report_.tasks.empty()) {
        return std::nullopt;
    }
    const auto done =
        std::ranges::count_if(report_.tasks, [](const TaskReport& one) { return one.outcome.has_value(); });
    return static_cast<double>(done) / static_cast<double>(report_.tasks.size());
}

std::string ReportReader::progress() const {
    if (lines_ < opening_records) {
        return "starting CUDA";
    }
    std::size_t done = 0;
    std::size_t failed = 0;
    std::vector<std::string> running;
    for (const TaskReport& entry : report_.tasks) {
        done += entry.outcome ? 1U : 0U;
        failed += entry.outcome && entry.outcome->fault ? 1U : 0U;
        if (entry.begun && !entry.outcome && !has(running, name_of(entry.task.check))) {
            running.emplace_back(name_of(entry.task.check));
        }
    }
    std::string text = fmt::format("[{}/{}{}] {}", done, report_.tasks.size(),
                                   failed > 0 ? fmt::format(", {} failed", failed) : "", join(running));
    const auto sampled = std::find_if(report_.tasks.begin(), report_.tasks.end(),
                                      [](const TaskReport& entry) { return !entry.outcome && !entry.samples.empty(); });
    if (sampled != report_.tasks.end()) {
        const protocol::Metrics& sample = sampled->samples.back();
        text += fmt::format(": {:.0f}s of {}", protocol::number(sample, metric::seconds).value_or(0),
                            format_duration(suite_.burn));
        const auto watts = protocol::number(sample, metric::power_w);
        text += watts ? fmt::format(", {:.0f} W", *watts) : "";
    }
    return text;
}

ProbeReport ReportReader::finish(const SessionResult& session) {
    if (report_.report_failure) {
        return report_;
    }
    if (session.exceeded_output_limit) {
        report_.report_failure = invalid_report(session.errors);
    } else if (lines_ == 0) {
        report_.report_failure = {codes::probe_not_started, "the probe did not start", describe_session_end(session),
                                  "the guest needs sh, head and mktemp, and 10 MB in a folder where programs may run"};
    } else if (!ended_) {
        report_.report_failure = {
            codes::probe_died, "the probe stopped in the middle of its report", describe_session_end(session),
            "look in the guest's kernel log for a crash, an Xid error or the out-of-memory killer"};
    }
    return report_;
}

} // namespace gpuvm
