#include "gpuvm/guest/probe_session.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"
#include "guest/payload.hpp"

#include <sys/utsname.h>

#include <set>

namespace gpuvm {
namespace {

using Stage = SessionResult::Stage;

// This is long enough to send the probe's five megabytes over a slow link.
constexpr Duration sending_limit = std::chrono::minutes(5);
// gpuvm waits this much longer for a line than the probe's own time limit for a check.
constexpr Duration reporting_margin = std::chrono::seconds(30);

void require_supported(std::string_view system) {
    utsname own{};
    uname(&own);
    if (system != fmt::format("Linux {}", own.machine)) {
        throw Error(codes::guest_unsupported, fmt::format("the guest is not Linux on {}", own.machine),
                    fmt::format("its uname says '{}'", system.substr(0, 80)),
                    "test the GPU there with the guest's own tools");
    }
}

/// gpuvm's side of bootstrap.sh: sends the files that the script asks for, and then reads the probe's report.
class ProbeExchange {
public:
    ProbeExchange(const Program& shell, const ProbeOptions& options) : process_(shell), options_(options) {}

    SessionResult run(Duration answer_timeout) {
        std::vector<std::string> arguments = options_.arguments;
        arguments.emplace_back("--watch-input");
        process_.send(bootstrap_script(arguments));
        set_silence_limit(answer_timeout);
        while (process_.pump()) {
            check_stop();
            if (consumed_ + process_.output().size() > limits::guest_output_bytes) {
                return {stage_, {}, "it sent more than the limit of " + format_bytes(limits::guest_output_bytes), true};
            }
            if (!handle_lines()) {
                return {stage_};
            }
            if (Clock::now() > deadline_) {
                return {stage_, {}, "it timed out after " + format_duration(silence_limit_) + " of silence"};
            }
        }
        return {stage_, process_.status(), process_.errors()};
    }

private:
    void set_silence_limit(Duration silence_limit) {
        silence_limit_ = silence_limit;
        deadline_ = Clock::now() + silence_limit;
    }

    bool handle_lines() {
        std::string& output = process_.output();
        std::size_t start = 0;
        for (std::size_t end = output.find('\n', searched_); end != std::string::npos; end = output.find('\n', start)) {
            if (!handle_line(std::string_view(output).substr(start, end - start))) {
                return false;
            }
            start = end + 1;
        }
        output.erase(0, start);
        consumed_ += start;
        searched_ = output.size();
        return true;
    }

    /// Returns false to end the session. Before the report, an unknown line comes from a login script, and is ignored.
    bool handle_line(std::string_view line) {
        constexpr std::string_view hello = "gpuvm:hello ";
        constexpr std::string_view send = "gpuvm:send ";
        if (stage_ == Stage::reporting) {
            set_silence_limit(options_.silence_limit + reporting_margin);
            return options_.on_line(line);
        }
        if (stage_ == Stage::connecting && line.starts_with(hello)) {
            require_supported(line.substr(hello.size()));
            stage_ = Stage::sending;
            set_silence_limit(sending_limit);
            process_.send("\n");
        } else if (stage_ == Stage::sending && line.starts_with(send)) {
            const std::string name(line.substr(send.size()));
            if (const auto contents = sent_.insert(name).second ? payload_file(name) : std::nullopt) {
                log::debug("sending {} ({})", name, format_bytes(contents->size()));
                process_.send(std::to_string(contents->size()) + "\n" + *contents);
            }
        } else if (stage_ == Stage::sending && line == "gpuvm:report") {
            stage_ = Stage::reporting;
            set_silence_limit(options_.silence_limit + reporting_margin);
        }
        return true;
    }

    Process process_;
    const ProbeOptions& options_;
    Stage stage_ = Stage::connecting;
    Duration silence_limit_{};
    Clock::time_point deadline_;
    std::size_t consumed_ = 0;
    std::size_t searched_ = 0;
    std::set<std::string> sent_;
};

} // namespace

SessionResult run_probe_session(const Program& shell, Duration answer_timeout, const ProbeOptions& options) {
    return ProbeExchange(shell, options).run(answer_timeout);
}

} // namespace gpuvm
