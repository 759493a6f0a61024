#include "gpuvm/engine/loans.hpp"

#include "engine/borrow.hpp"
#include "engine/control/lender_gpuvm.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/sharing/lender.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace gpuvm {
namespace {

constexpr const char* borrow_action = "borrow";
constexpr const char* give_back_action = "give-back";
constexpr Duration loan_undo_limit = std::chrono::minutes(5);

std::vector<StepReport> report_lender_steps(const char* action, const Loan& loan,
                                            const std::vector<std::string>& steps) {
    std::vector<StepReport> reports;
    for (const std::string& step : steps) {
        const std::string rest = fmt::format("{} to {}", sharing::parse_lender(loan.from).host, step);
        reports.push_back({action, std::nullopt, "ask " + rest, "asked " + rest});
    }
    return reports;
}

Loan loan_for(const Path& state_dir, const sharing::ShareRecord& record) {
    utsname system{};
    uname(&system);
    const std::optional<Loan> earlier = load_loan(state_dir, record.uuid);
    return {record.uuid, record.domain, record.from,
            earlier ? earlier->borrower : std::string(static_cast<const char*>(system.nodename))};
}

LentCards ask_for_cards(const Loan& loan, const std::vector<std::string>& arguments) {
    const LenderAnswer answer = run_lend(loan, arguments);
    if (!sharing::is_card_list(answer.gpus)) {
        throw Error({codes::remote_outdated, "the gpuvm of " + loan.from + " has named no valid cards", "",
                     "install the same release of gpuvm there as on this host"},
                    Exit::unreachable);
    }
    return {answer.gpus, report_lender_steps(borrow_action, loan, answer.steps), answer.reasons, answer.warnings};
}

/// Returns the record for whose sake the loan exists, or nothing if the loan must end.
std::optional<sharing::ShareRecord> record_of_loan(const Path& state_dir, const Loan& loan) {
    const std::optional<sharing::ShareRecord> record = sharing::load_share(state_dir, loan.uuid);
    return record && record->from == loan.from ? record : std::nullopt;
}

bool is_settled(const Path& state_dir, const Loan& loan) {
    const std::optional<sharing::ShareRecord> record = record_of_loan(state_dir, loan);
    return record && lend_terms(*record) == loan.terms;
}

/// The caller has the loan's lock, unless this is a dry run.
std::vector<StepReport> settle_loan(const Path& state_dir, const std::string& uuid, bool is_dry_run) {
    std::optional<Loan> loan = load_loan(state_dir, uuid);
    if (!loan || is_settled(state_dir, *loan)) {
        return {};
    }
    const std::optional<sharing::ShareRecord> record = record_of_loan(state_dir, *loan);
    const char* action = record ? borrow_action : give_back_action;
    if (is_dry_run) {
        return report_lender_steps(
            action, *loan, {fmt::format("{} the share of domain '{}'", record ? "restore" : "end", loan->domain)});
    }
    loan->terms = record ? lend_terms(*record) : std::vector<std::string>{"--end"};
    std::vector<StepReport> steps = report_lender_steps(action, *loan, run_lend(*loan, loan->terms).steps);
    if (record) {
        store_loan(state_dir, *loan);
    } else {
        remove_file(loan_path(state_dir, uuid));
    }
    for (const StepReport& step : steps) {
        audit({step.action, step.result, {}, loan->domain});
    }
    return steps;
}

Finding unsettled_loan(const Path& state_dir, const Loan& loan, const std::string& cause) {
    const bool has_ended = !record_of_loan(state_dir, loan);
    return as_warning(
        {codes::release_pending,
         fmt::format("{} may {} the share of domain '{}'", loan.from, has_ended ? "still hold" : "have other terms for",
                     loan.domain),
         cause,
         fmt::format("if that host is gone for good, remove {}; otherwise, once it can be reached, run as root: {}",
                     loan_path(state_dir, loan.uuid).string(), gpuvm_command({"recover"}))});
}

[[noreturn]] void undo_loan(const Path& state_dir, const Loan& loan, const Error& failure) {
    if (failure.finding().code == codes::interrupted || failure.finding().code == codes::timeout) {
        resume_with_timeout(loan_undo_limit, Signals::ignored);
    }
    try {
        (void)settle_loan(state_dir, loan.uuid, false);
    } catch (const Error& error) {
        Findings findings = failure.all_findings();
        findings.push_back(unsettled_loan(state_dir, loan, error.what()));
        throw Error(failure.finding(), Exit::not_rolled_back, findings);
    }
    throw Error(failure);
}

} // namespace

ShareOptions LentCards::named_in(ShareOptions options) const {
    options.gpus.assign(gpus.begin(), gpus.end());
    return options;
}

ChangeReport LentCards::added_to(ChangeReport report) const {
    report.changed = report.changed || !steps.empty();
    report.steps.insert(report.steps.begin(), steps.begin(), steps.end());
    report.reasons.insert(report.reasons.begin(), reasons.begin(), reasons.end());
    append_new(report.findings, warnings);
    return report;
}

LentCards preview_loan(const Path& state_dir, const sharing::ShareRecord& wanted,
                       const std::vector<std::string>& choice_words) {
    std::vector<std::string> arguments = lend_terms(wanted);
    arguments.emplace_back("--dry-run");
    arguments.insert(arguments.end(), choice_words.begin(), choice_words.end());
    return ask_for_cards(loan_for(state_dir, wanted), arguments);
}

Fd lock_loan(const Path& state_dir, const std::string& uuid) {
    for (;; pause_for(std::chrono::milliseconds(50))) {
        if (Fd lock = try_lock_loan(state_dir, uuid)) {
            return lock;
        }
    }
}

ChangeReport take_loan(const Path& state_dir, const sharing::ShareRecord& wanted,
                       const std::function<ChangeReport(const LentCards&)>& use) {
    if (const auto earlier = load_loan(state_dir, wanted.uuid); earlier && earlier->from != wanted.from) {
        try {
            (void)settle_loan(state_dir, wanted.uuid, false);
        } catch (const Error& error) {
            check_stop();
            // A domain has one loan, and the new one would replace the only record of the earlier one.
            const Finding pending = unsettled_loan(state_dir, *earlier, error.what());
            throw Error(codes::share_unfit, pending.message, pending.cause, pending.fix);
        }
    }
    Loan loan = loan_for(state_dir, wanted);
    store_loan(state_dir, loan);
    try {
        const LentCards lent = ask_for_cards(loan, lend_terms(wanted));
        loan.terms = lend_terms(wanted);
        store_loan(state_dir, loan);
        return lent.added_to(use(lent));
    } catch (const Error& error) {
        undo_loan(state_dir, loan, error);
    }
}

Cleanup settle_loans(const ChangeOptions& options, const std::optional<std::string>& uuid) {
    Cleanup done;
    if (!options.sources.state_dir || options.sources.host_file) {
        return done;
    }
    const Path& state_dir = *options.sources.state_dir;
    for (const std::string& one : uuid ? std::vector{*uuid} : domains_with_loans(state_dir)) {
        std::optional<Loan> loan;
        try {
            loan = load_loan(state_dir, one);
            if (!loan || is_settled(state_dir, *loan)) {
                continue;
            }
            const bool needs_lock = !options.dry_run && geteuid() == 0; // Nobody else can log in to the other host.
            // A command that has the loan's lock is changing the loan, and settles it itself.
            if (const Fd lock = needs_lock ? try_lock_loan(state_dir, one) : Fd(); lock || !needs_lock) {
                std::ranges::move(settle_loan(state_dir, one, options.dry_run), std::back_inserter(done.steps));
            }
        } catch (const Error& error) {
            done.findings.push_back(loan ? unsettled_loan(state_dir, *loan, error.what())
                                         : as_warning(error.finding()));
        }
    }
    return done;
}

ChangeReport with_loans_settled(ChangeReport report, const ChangeOptions& options,
                                const std::optional<std::string>& uuid) {
    const Cleanup done = settle_loans(options, uuid);
    report.changed = report.changed || !done.steps.empty();
    report.steps.insert(report.steps.end(), done.steps.begin(), done.steps.end());
    append(report.findings, done.findings);
    return report;
}

Findings check_loans(const Path& state_dir) {
    Findings findings;
    for (const std::string& uuid : domains_with_loans(state_dir)) {
        try {
            if (const auto loan = load_loan(state_dir, uuid); loan && !is_settled(state_dir, *loan)) {
                findings.push_back(unsettled_loan(state_dir, *loan, "that host has not confirmed the last change"));
            }
        } catch (const Error& error) {
            findings.push_back(as_warning(error.finding()));
        }
    }
    return findings;
}

} // namespace gpuvm
