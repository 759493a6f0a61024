#include "gpuvm/job/job.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/engine/queue/reclaim.hpp"
#include "gpuvm/job/records/measurements.hpp"
#include "gpuvm/verify/verify.hpp"
#include "job/card_reservation.hpp"
#include "job/free_space.hpp"
#include "job/guest_monitor.hpp"
#include "job/records/hardware_faults.hpp"
#include "job/records/quarantine.hpp"
#include "job/template/template.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

constexpr Duration grace_period = 1min;
constexpr Duration health_recheck_limit = 1min;
constexpr Duration unload_limit = 10s;
// For a guest agent that does not answer, or a volume on slow storage.
constexpr Duration slow_call_limit = 1min;
// It may have to wait for the host's lock while other guests pin their memory.
constexpr Duration cleanup_limit = 10min;

bool is_cancel_or_timeout(const Finding& finding) {
    return finding.code == codes::interrupted || finding.code == codes::timeout || finding.code == codes::lock_busy;
}

class Job {
public:
    Job(const JobRequest& request, std::atomic<Phase>& phase)
        : request_(request), phase_(phase), reservation_(request.change, request.wanted, request.template_name) {}

    JobReport run() {
        run_and_record_failure([&] { work(); });
        if (command_) {
            begin_grace_period(grace_period);
            run_and_record_failure([&] { finish_command(); });
            if (const auto signal = cancellation()) {
                report_.fail(Error(*signal, signal->code.exit), phase_);
            }
        }
        if (has_command_failed()) {
            recheck_health();
        }
        carry_on(cleanup_limit, Signals::ignored);
        enter(Phase::cleanup);
        clean_up();
        enter(Phase::done);
        report_.phase = report_.error ? report_.phase : Phase::done;
        return std::move(report_);
    }

private:
    [[nodiscard]] const Lease& lease() { return reservation_.lease().get(); }
    [[nodiscard]] const virt::Connection& connection() const { return reservation_.connection(); }
    [[nodiscard]] const Path& state_dir() const { return reservation_.sources().state_dir.value(); }

    void enter(Phase next) {
        const auto now = Clock::now();
        report_.times[phase_.exchange(next)] += std::chrono::round<Duration>(now - std::exchange(entered_, now));
        log::debug("phase {}", name_of(next));
    }

    [[nodiscard]] std::string time_in_phase() const {
        return fmt::format("{:.1f} s", std::chrono::duration<double>(Clock::now() - entered_).count());
    }

    void run_and_record_failure(const std::function<void()>& step) {
        try {
            step();
        } catch (const std::exception& exception) {
            const Error error = to_error(exception);
            report_.fail(monitor_ ? monitor_->explain(error) : error, phase_);
        }
    }

    void work() {
        reservation_.connect();
        do {
            wait_for_cards();
        } while (!report_.dry_run && !start_verified_guest());
        if (report_.dry_run) {
            return;
        }
        if (!request_.files.inputs.empty()) {
            enter(Phase::copy_in);
            log::phase("copying files in");
            report_.note(files_.send(guest_connection_.value().work()));
        }
        enter(Phase::run);
        log::phase("running the command");
        report_.job_status = command_.emplace(guest_connection_.value(), request_.command).wait();
        log::phase("the command exited with {} after {}", report_.job_status.value(), time_in_phase());
        if (const auto change = template_.value().files().change()) {
            refuse_on_errors({*change});
        }
    }

    /// Throws if the job could not start now, even with cards.
    void read_template() {
        const Template& source = template_.emplace(connection(), request_.template_name, request_.storage_pool,
                                                   !request_.visit.ssh.login.identity, request_.allowed_shared);
        report_.template_name = source.name();
        space_limit_.reset();
        if (const auto pool = source.pool()) {
            space_limit_.emplace(*pool, source.pool_folder().value(), source.volume_names(lease().id),
                                 request_.min_free);
        }
        if (const auto shortage = space_limit_ ? space_limit_->check() : std::nullopt) {
            refuse_on_errors({*shortage});
            report_.note({*shortage});
        }
    }

    void wait_for_cards() {
        enter(Phase::wait);
        const ChangeReport acquired = reservation_.wait_for_cards([&] { read_template(); });
        extend_grace(slow_call_limit);
        report_.host = acquired.host;
        report_.gpus = acquired.gpus;
        report_.reasons = acquired.reasons;
        report_.note(acquired.findings);
    }

    /// False if a card has been set aside, and the job needs others.
    bool start_verified_guest() {
        try {
            clone();
            boot();
            verify_guest();
            return true;
        } catch (const Error& error) {
            if (is_cancel_or_timeout(error.finding()) || phase_ == Phase::clone ||
                !quarantine_faulty_card(reservation_.sources(), error, report_)) {
                throw;
            }
        }
        log::phase("{} is set aside; starting again", report_.quarantined.back().device.address.str());
        remove_guest(true);
        return false;
    }

    void clone() {
        enter(Phase::clone);
        report_.verdict.reset();
        const Template& source = template_.value();
        const JobId id = lease().id;
        log::phase("{} has {}; booting a copy of '{}'", id.name(), join(report_.gpus), source.name());
        report_.note(source.warnings());
        Lease with_volumes = lease();
        with_volumes.storage_pool = source.pool();
        with_volumes.volumes = source.volume_names(id);
        reservation_.lease().store(with_volumes);
        const GuestConnection& guest = guest_connection_.emplace(id, request_.visit);
        source.clone({id, guest.user(), guest.public_keys(), {}}, report_.gpus.at(0));
        report_.domain = id.name();
    }

    void boot() {
        enter(Phase::boot);
        start();
        monitor_.emplace(connection(), reservation_.lease(), [this] { return check_files(); });
        const virt::Domain guest = connection().find(lease().id.uuid());
        expectation_ = expect(report_.host, Definition(guest.live_xml()), Definition(guest.stored_xml()));
        guest_connection_.value().open(guest,
                                       request_.visit.boot_timeout +
                                           (request_.visit.waits_for_bars ? time_to_map(expectation_) : Duration()));
        monitor_->end_boot();
        log::phase("booted in {}, at {}", time_in_phase(), guest_connection_->address().value().host);
    }

    void start() {
        const Selectors selectors{{report_.gpus.begin(), report_.gpus.end()}};
        AttachOptions options{.start = true, .guest = request_.guest};
        options.guest.layout_options.p2p = wants_cliques(request_.wanted, select(report_.host, selectors));
        try {
            const ChangeReport attached = reservation_.start(selectors, options);
            report_.host = attached.host;
            report_.note(attached.findings);
        } catch (const Error& error) {
            if (error.finding().code != codes::start_failed) {
                throw;
            }
            Finding failure = error.finding();
            failure.fix = "check that the template starts; 'journalctl -t gpuvm' has the end of QEMU's log";
            throw Error(failure, error.exit());
        }
    }

    /// The watch's thread calls this.
    std::optional<Finding> check_files() {
        if (auto change = template_.value().files().change()) {
            return change;
        }
        return space_limit_ ? space_limit_->check_growth() : std::nullopt;
    }

    Verdict verify_by(const Criteria& criteria, Duration fabric_timeout) {
        enter(Phase::verify);
        const auto connector = [&](const ShellTask& task) {
            return LoginResult{task(guest_connection_.value().shell(), request_.visit.boot_timeout),
                               guest_connection_->address()};
        };
        Verdict verdict = verify(connector, criteria, fabric_timeout, expectation_);
        verdict.domain = report_.domain;
        return verdict;
    }

    void verify_guest() {
        if (!request_.criteria) {
            return;
        }
        const Criteria criteria = with_earlier_link_widths(*request_.criteria, state_dir(), report_.host);
        Verdict& verdict = report_.verdict.emplace(verify_by(criteria, request_.visit.boot_timeout));
        append(verdict.warnings, record_measurements(state_dir(), report_.host, verdict));
        refuse_on_errors(verdict.findings());
        report_.note(verdict.findings());
        log::phase("verified {} in {}", join(report_.gpus), time_in_phase());
    }

    /// Ends the command if it still runs, and fetches its results.
    void finish_command() {
        if (const auto stop = monitor_.value().stop_reason()) {
            // A command may shut its guest down as it ends, and that matters only for its results.
            if (request_.files.has_results()) {
                const Finding loss{codes::copy_failed, "the results were not copied out", stop->summary(), stop->fix};
                report_.fail_unless_failed(loss, Phase::copy_out);
            }
            return;
        }
        // A command that hangs is what somebody wants to see in a kept guest.
        const bool has_timed_out = report_.error && report_.error->code == codes::timeout;
        if (!report_.job_status && !(has_timed_out && should_keep_guest())) {
            log::phase("stopping the command [{}]", report_.error.value().code.name);
            command_.value().end();
        }
        command_.reset();
        fetch_results();
    }

    [[nodiscard]] bool has_command_failed() const {
        const bool has_timed_out =
            report_.error && report_.phase == Phase::run && report_.error->code == codes::timeout;
        return !cancellation() && (has_timed_out || report_.job_status.value_or(0) != 0);
    }

    /// A card that broke under the command would otherwise look like the command's bug. The command has had the guest,
    /// so this reading can count against a card, but it clears nothing, quarantines nothing, and changes no status.
    void recheck_health() {
        const protocol::Check health = protocol::Check::health;
        if (!request_.criteria || !request_.criteria->suite.checks.contains(health) || monitor_.value().stop_reason()) {
            return;
        }
        carry_on(health_recheck_limit, Signals::heeded);
        try {
            const Criteria only_health{
                {.checks = {health},
                 .check_timeout = std::min(request_.criteria->suite.check_timeout, health_recheck_limit / 2)}};
            Verdict& verdict = report_.health_after.emplace(verify_by(only_health, Duration()));
            // No CUDA check was asked for, so it is no fault that none has passed.
            std::erase_if(verdict.checks, [](const CheckResult& check) { return check.name == require_row; });
            report_.note(findings_after_command(verdict, report_.findings));
            record_measurements(state_dir(), report_.host, only_broken_cards(verdict));
        } catch (const std::exception& exception) {
            report_.note({as_warning({codes::unchecked, "the health of the GPUs was not read after the command failed",
                                      to_error(exception).finding().summary(), "run 'gpuvm verify' on these cards"})});
        }
    }

    void fetch_results() {
        if (request_.files.has_results()) {
            log::phase("copying results out");
            enter(Phase::copy_out);
            files_.fetch(guest_connection_.value().work(), report_);
        }
    }

    void remove_guest(bool requeues) {
        monitor_.reset();
        // A renamed guest is its owner's. If the driver stays, `remove_job` sees that and asks for a shutdown.
        if (const auto guest = connection().find_by_uuid(lease().id.uuid());
            guest_connection_ && guest && guest->name() == lease().id.name()) {
            (void)guest_connection_->unload_driver(unload_limit);
        }
        guest_connection_.reset();
        const JobRemoval done = remove_job(reservation_.sources(), connection(), lease());
        report_.quarantined.insert(report_.quarantined.end(), done.quarantined.begin(), done.quarantined.end());
        if (done.is_adopted) {
            throw Error(done.findings.at(0), Exit::refused); // The next command removes the lease.
        }
        report_.note(done.findings);
        report_.note(reservation_.release(requeues));
    }

    [[nodiscard]] bool should_keep_guest() {
        if (request_.keep_for == Duration() || report_.status() == 0 || cancellation()) {
            return false;
        }
        reservation_.reconnect_if_lost();
        const auto guest = connection().find_by_uuid(lease().id.uuid());
        return guest && guest->was_running();
    }

    /// What is left goes with the next command or the timer, so trouble here does not change the job's status.
    void clean_up() {
        try {
            command_.reset();
            monitor_.reset();
            if (lease().functions.empty()) {
                return;
            }
            reservation_.reconnect_if_lost();
            if (should_keep_guest()) {
                Lease kept = lease();
                kept.kept_until = current_time() + std::chrono::ceil<std::chrono::seconds>(request_.keep_for);
                reservation_.lease().store(kept);
                report_.kept = {*kept.kept_until, guest_connection_.value().address()
                                                      ? std::optional(guest_connection_->login_command())
                                                      : std::nullopt};
            } else {
                remove_guest(false);
            }
        } catch (const std::exception& exception) {
            report_.note({as_warning(to_error(exception).finding())});
        }
    }

    const JobRequest& request_;
    std::atomic<Phase>& phase_;
    Clock::time_point entered_ = Clock::now();
    CardReservation reservation_;
    JobReport report_{.dry_run = request_.change.is_dry_run(),
                      .template_name = request_.template_name,
                      .findings = request_.warnings};
    std::optional<Template> template_;
    std::optional<FreeSpaceLimit> space_limit_;
    std::optional<GuestConnection> guest_connection_;
    std::optional<GuestMonitor> monitor_;
    std::optional<RunningCommand> command_;
    JobFiles files_{request_.files};
    Expectation expectation_;
};

} // namespace

std::vector<Requirement> requirements_of(const GpuRequest& wanted) {
    std::vector<Requirement> requirements;
    if (wanted.p2p && wanted.count > 1) {
        requirements.push_back({"check=p2p", protocol::Check::p2p});
    }
    for (const protocol::Feature feature : wanted.features) {
        requirements.push_back({fmt::format("feature={}", name_of(feature)), feature});
    }
    return requirements;
}

JobReport run_job(const JobRequest& request, std::atomic<Phase>& phase) {
    return Job(request, phase).run();
}

} // namespace gpuvm
