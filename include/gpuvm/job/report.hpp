#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/model/records.hpp"
#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

enum class Phase { setup, wait, clone, boot, verify, copy_in, run, copy_out, cleanup, done };

[[nodiscard]] std::string_view name_of(Phase phase);

/// By --keep-for.
struct KeptGuest {
    Time until;
    /// The command that logs in, if the guest was reached.
    std::optional<std::string> login;
};

struct JobReport {
    /// Exit statuses, as those of timeout(1) and env(1).
    static constexpr int timed_out = 124;
    static constexpr int failed = 125;

    bool dry_run = false;
    std::optional<std::string> template_name = {};
    std::optional<std::string> domain = {};
    /// That of the error, or else `done`.
    Phase phase = Phase::setup;
    /// The first failure of gpuvm's own.
    std::optional<Finding> error = {};
    /// The command's, if it ran to its end.
    std::optional<int> job_status = {};
    Host host = {};
    std::vector<PciAddress> gpus = {};
    std::vector<std::string> reasons = {};
    std::optional<Verdict> verdict = {};
    /// The cards' health after a command that failed.
    std::optional<Verdict> health_after = {};
    std::vector<Quarantine> quarantined = {};
    std::optional<KeptGuest> kept = {};
    std::map<Phase, Duration> times = {};
    /// That error included.
    std::vector<Finding> findings = {};

    void note(const std::vector<Finding>& more);
    /// A later one is only a warning.
    void fail(const Error& failure, Phase when);
    /// An error fails a job that has passed so far. A job that has failed keeps its status, and gets a warning.
    void fail_unless_failed(const Finding& finding, Phase when);
    /// What `run` exits with.
    [[nodiscard]] int status() const;
};

} // namespace gpuvm
