#include "cli/options/arguments.hpp"
#include "cli/options/check_arguments.hpp"
#include "cli/options/choice_arguments.hpp"
#include "cli/options/login_arguments.hpp"
#include "cli/output/result_file.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/job/job.hpp"

#include <unistd.h>

#include <algorithm>

namespace gpuvm::cli {
namespace {

class Run : public ChangingCommand {
public:
    Syntax syntax() override {
        Syntax syntax{
            "run",
            "Run one job, given after --, in a throw-away copy of a domain with GPUs",
            {{"domain", &domain_, "", "the template: a shut-off domain without GPUs", true, Meaning::domain},
             {"--copy-in", &copy_in_, "PATH", "copy this into the job's folder first; . is the working folder", false,
              Meaning::copy_in},
             {"--copy-out", &copy_out_, "PATH", "copy this back afterwards, even if the job fails", false,
              Meaning::copy_out},
             {"--copy-out-optional", &copy_out_optional_, "PATH", "the same, for a path that the job need not make",
              false, Meaning::copy_out_optional},
             {"-e,--env", &environment_, "NAME[=VALUE]", "set a variable for the job, or pass one on", false,
              Meaning::variable},
             {"--result", &result_, "FILE", "write the outcome there as JSON", false, Meaning::output},
             {"--keep-for", &keep_for_, "DURATION", "keep the guest of a failed job this long, to look at it"},
             {"--storage-pool", &storage_pool_, "NAME", "for the copy's disks (that of the template's, else default)"},
             {"--min-free", &min_free_, "SIZE", "space to leave free in that pool, or 0 (5% of it, at most 10GiB)"},
             {"--allow-shared", &allowed_shared_, "KIND", "let jobs share this: " + join(shared_names()), false,
              Meaning::plain, shared_names()},
             {"--numa", &numa_, "", "put the guest's memory and vCPUs on its GPUs' NUMA nodes"},
             {"--no-verify", &no_verify_, "", "run the job without checking the GPUs first"},
             change_.wait_option(),
             change_.force_option(),
             change_.dry_run_option()},
            &command_};
        choice_.declare(syntax);
        checks_.declare(syntax, protocol::Level::quick);
        login_.declare(syntax);
        return syntax;
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const JobRequest job = request(context);
        // No kill may leave an earlier run's outcome there.
        if (result_ && !is_stream(*result_)) {
            write_result_file(*result_, unfinished_job_json());
        }
        for (const Finding& warning : job.warnings) {
            log::phase("{}", warning.summary());
        }
        JobReport report = published(run_job(job, phase_));
        // The status of a forwarded job is known only once its results have reached the other machine.
        if (!report.dry_run && std::getenv(forwarded_variable) == nullptr) {
            log::phase("finished with status {}", report.status());
        }
        return report;
    }

    [[nodiscard]] std::optional<Result> account_for(const Error& error) const override {
        JobReport report{.template_name = domain_};
        report.fail(error, phase_);
        return published(std::move(report));
    }

private:
    [[nodiscard]] JobReport published(JobReport report) const {
        try {
            if (result_) {
                write_result_file(*result_, to_json_text(report));
            }
        } catch (const Error& error) {
            report.fail(error, phase_);
        }
        return report;
    }

    [[nodiscard]] std::optional<Criteria> criteria(const Config& config, const GpuRequest& wanted) const {
        if (no_verify_ && checks_.are_given()) {
            throw Error(codes::usage, "--no-verify contradicts the options that choose checks", "", "leave one out");
        }
        return no_verify_ ? std::nullopt : std::optional(checks_.criteria(config, requirements_of(wanted)));
    }

    [[nodiscard]] std::optional<std::uint64_t> min_free() const {
        if (!min_free_) {
            return std::nullopt;
        }
        if (const auto bytes = trim(*min_free_) == "0" ? 0 : parse_bytes(*min_free_)) {
            return bytes;
        }
        throw Error(codes::usage, "--min-free: '" + *min_free_ + "' is not a size", "", "write it like 20G, or 0");
    }

    [[nodiscard]] JobRequest request(const Context& context) const {
        const GpuRequest wanted = choice_.wanted(context.config).value_or(GpuRequest{});
        JobRequest job{.template_name = domain_.value_or(""),
                       .wanted = wanted,
                       .change = change_.options(context),
                       .guest = {.layout_options = {.numa = numa_}},
                       .visit = login_.options(context.config),
                       .criteria = criteria(context.config, wanted),
                       .command = {command_, {}, context.json ? STDERR_FILENO : STDOUT_FILENO},
                       .files = FileRequest::of(copy_in_, copy_out_, copy_out_optional_),
                       .storage_pool = storage_pool_,
                       .min_free = min_free(),
                       .allowed_shared = shared_kinds(allowed_shared_),
                       .keep_for = duration_argument(keep_for_, "--keep-for").value_or(Duration())};
        if (command_.empty() && !job.change.is_dry_run()) {
            throw Error(codes::usage, "run needs a command", "", "put it after --, as in 'gpuvm run vm -- make test'");
        }
        for (const std::string& text : environment_) {
            add_variable(job.command.environment, text);
            if (!contains(text, "=") && !job.command.environment.contains(text)) {
                job.warnings.push_back(as_warning({codes::env_unset, "--env " + text + " passes nothing on",
                                                   "no variable of that name is set",
                                                   "export it; under sudo, also pass --preserve-env=" + text}));
            }
        }
        job.files.result_file = result_;
        return job;
    }

    std::optional<std::string> domain_;
    std::vector<std::string> command_;
    std::vector<std::string> copy_in_;
    std::vector<std::string> copy_out_;
    std::vector<std::string> copy_out_optional_;
    std::vector<std::string> environment_;
    std::vector<std::string> allowed_shared_;
    std::optional<std::string> result_;
    std::optional<std::string> keep_for_;
    std::optional<std::string> storage_pool_;
    std::optional<std::string> min_free_;
    bool numa_ = false;
    bool no_verify_ = false;
    ChangeArguments change_;
    ChoiceArguments choice_;
    CheckArguments checks_;
    LoginArguments login_;
    mutable std::atomic<Phase> phase_ = Phase::setup;
};

} // namespace

CommandPtr run_command() {
    return std::make_unique<Run>();
}

} // namespace gpuvm::cli
