#include "cli/forwarded_job.hpp"

#include "cli/output/result.hpp"
#include "cli/output/result_file.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/guest/remote/remote_command.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace gpuvm::cli {
namespace {

constexpr Duration last_hop_grace = std::chrono::minutes(1);

/// The JSON object of `run`, as the other host's gpuvm wrote it.
class RemoteOutcome {
public:
    /// Empty if the text is no such object.
    [[nodiscard]] static std::optional<RemoteOutcome> parse(const std::string& text) {
        try {
            RemoteOutcome outcome(parse_json_object(text));
            (void)outcome.status();
            (void)field<std::vector<Json>>(outcome.json_, "findings");
            return outcome;
        } catch (const std::exception&) {
            return std::nullopt;
        }
    }

    /// For a job of which that host has said nothing yet.
    [[nodiscard]] static RemoteOutcome without_run(const std::string& template_name) {
        return RemoteOutcome(parse_json_object(to_json_text(JobReport{.template_name = template_name})));
    }

    [[nodiscard]] int status() const { return field<int>(json_, "status"); }
    [[nodiscard]] bool is_dry_run() const { return field(json_, "dry_run", false); }
    [[nodiscard]] bool has_error() const { return !error_code().empty(); }
    [[nodiscard]] bool has_reached(Phase phase) const {
        return field(json_, "seconds", Json::object()).contains(std::string(name_of(phase)));
    }

    /// Adds what has happened on this machine. An error here wins over a signal there, since it is what sent that.
    [[nodiscard]] RemoteOutcome with(const JobReport& here) const {
        const Json own = parse_json_object(to_json_text(here));
        const bool takes_error = here.error && (!has_error() || error_code() == codes::interrupted.name);
        Json json = json_;
        Json& findings = json["findings"];
        if (takes_error) {
            for (const char* key : {"error", "status", "phase"}) {
                json[key] = own.at(key);
            }
            std::erase_if(findings.get_ref<Json::array_t&>(), [](const Json& finding) {
                return field<std::string>(finding, "code", "") == codes::interrupted.name;
            });
        }
        for (Json finding : own.at("findings")) {
            finding["severity"] = takes_error ? finding["severity"] : Json("warning");
            findings.push_back(finding);
        }
        return RemoteOutcome(json);
    }

    [[nodiscard]] std::string text() const { return dump_json(json_) + "\n"; }

private:
    explicit RemoteOutcome(Json json) : json_(std::move(json)) {}

    [[nodiscard]] std::string error_code() const {
        return field<std::string>(field(json_, "error", Json::object()), "code", "");
    }

    Json json_;
};

RemoteOutcome outcome_of(const RemoteHost& host, const std::string& printed, int status) {
    auto outcome = RemoteOutcome::parse(printed);
    outcome = outcome ? outcome : RemoteOutcome::parse(host.get(job_result_name).value_or(""));
    if (!outcome) {
        throw Error(codes::work_interrupted,
                    fmt::format("gpuvm on {} ended with {}, and left no outcome", host.work().machine, status), "",
                    "check the space in its /tmp, and that it has this release of gpuvm");
    }
    return *outcome;
}

/// On the other host each result lies under its name already. If the job has failed, that gpuvm has said what is
/// missing.
FileRequest last_hop_of(const FileRequest& files, bool has_passed) {
    FileRequest hop{.inputs = {}, .results = {}, .optional_results = {}, .result_file = files.result_file};
    for (const Copy& copy : files.results) {
        (has_passed ? hop.results : hop.optional_results).push_back({copy.name, copy.name});
    }
    for (const Copy& copy : files.optional_results) {
        hop.optional_results.push_back({copy.name, copy.name});
    }
    return hop;
}

Duration time_until(const std::optional<Clock::time_point>& deadline) {
    return deadline ? std::max(std::chrono::ceil<Duration>(*deadline - Clock::now()), Duration(1)) : no_time_limit;
}

void print_findings(const Findings& findings, bool quiet) {
    for (const Finding& finding : findings) {
        if (finding.severity == Severity::error || !quiet) {
            print_finding(finding);
        }
    }
}

/// One run of a forwarded job.
class JobTrip {
public:
    JobTrip(const ForwardedJob& job, const RemoteHost& host)
        : job_(job), host_(host), there_(RemoteOutcome::without_run(job.template_name)) {}

    int run() {
        try {
            run_there(send());
            fetch();
        } catch (const std::exception& exception) {
            here_.fail(to_error(exception), phase_);
        }
        carry_on(last_hop_grace, Signals::heeded);
        return conclude();
    }

private:
    /// Returns the command line.
    std::vector<std::string> send() {
        std::vector<std::string> arguments = job_.shipment.send(host_);
        if (!job_.files.inputs.empty()) {
            phase_ = Phase::copy_in;
            log::phase("sending files to {}", host_.work().machine);
            JobFiles files({.inputs = job_.files.inputs, .results = {}, .optional_results = {}});
            here_.note(files.send(host_.work()));
        }
        if (job_.deadline) {
            arguments.insert(arguments.begin() + 1, fmt::format("--timeout={}ms", time_until(job_.deadline).count()));
        }
        return arguments;
    }

    void run_there(const std::vector<std::string>& arguments) {
        phase_ = Phase::run;
        std::map<std::string, std::string> environment = job_.shipment.environment;
        environment[forwarded_variable] = host_.results().path;
        RemoteCommand command(host_, arguments, environment, job_.json);
        const int status = command.wait_for_job(time_until(job_.deadline));
        if (const auto& error = command.lost_output()) {
            here_.fail(*error, phase_);
        }
        carry_on(std::max(time_until(job_.deadline), last_hop_grace), Signals::heeded);
        begin_grace_period(last_hop_grace);
        extend_grace(last_hop_grace);
        there_ = outcome_of(host_, command.held_output(), status);
        here_.job_status = there_.status();
    }

    void fetch() {
        if (there_.has_reached(Phase::copy_out)) {
            phase_ = Phase::copy_out;
            log::phase("fetching the results from {}", host_.results().machine);
            JobFiles(last_hop_of(job_.files, there_.status() == 0)).fetch(host_.results(), here_);
        }
        if (const auto signal = cancellation(); signal && !there_.has_error()) {
            here_.fail(Error(*signal, signal->code.exit), phase_);
        }
    }

    int conclude() {
        try {
            if (const auto& file = job_.files.result_file) {
                write_result_file(*file, there_.with(here_).text());
            }
        } catch (const Error& error) {
            here_.fail(error, Phase::done);
        }
        const RemoteOutcome outcome = there_.with(here_);
        int status = outcome.status();
        if (!job_.json) {
            print_findings(here_.findings, job_.quiet);
        } else if (!write_all(STDOUT_FILENO, outcome.text()) && errno != EPIPE) {
            print_findings({errno_error("write to standard output").finding()}, job_.quiet);
            status = status == 0 ? JobReport::failed : status;
        }
        if (!there_.is_dry_run()) {
            log::phase("finished with status {}", status);
        }
        return status;
    }

    const ForwardedJob& job_;
    const RemoteHost& host_;
    Phase phase_ = Phase::setup;
    /// What happens on this machine, and what that host's gpuvm has said.
    JobReport here_;
    RemoteOutcome there_;
};

} // namespace

int ForwardedJob::run_on(const RemoteHost& host) const {
    return JobTrip(*this, host).run();
}

} // namespace gpuvm::cli
