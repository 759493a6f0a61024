#include "job/admission.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"

#include <algorithm>

namespace gpuvm {

Admission::Admission(ChangeOptions options, const GpuRequest& wanted, const std::string& template_name)
    : options_(std::move(options)), applicant_(options_, wanted, template_name), wait_left_(options_.wait) {
    applicant_.on_queued([](const std::string& place) {
        log::phase("{}", place);
        log::start_timer();
    });
}

void Admission::connect() {
    options_.connection = virt::Connection(options_.sources.uri, virt::Access::read_write);
}

void Admission::reconnect_if_lost() {
    try {
        (void)connection().running_domains();
    } catch (const Error&) {
        connect();
    }
}

bool Admission::others_run() const {
    return std::ranges::any_of(load_leases(options_.sources.state_dir.value()), [&](const Lease& other) {
        const auto domain = other.functions.empty() ? std::nullopt : connection().find_by_uuid(other.id.uuid());
        return domain && domain->was_running();
    });
}

bool Admission::passes_by_itself(const Error& error) const {
    const Code code = error.finding().code;
    if (code == codes::memory_short || code == codes::pool_full) {
        return others_run();
    }
    if (code == codes::template_unfit) {
        return error.exit() == Exit::busy;
    }
    return code == codes::unbind_stuck || code == codes::libvirt_unreachable;
}

void Admission::hold_back_later_jobs(const std::vector<PciAddress>& gpus) {
    Lease own = lease().get();
    own.awaited = gpus;
    lease().store(own);
}

void Admission::pause_after(const Finding& obstacle, Clock::time_point end) {
    if (obstacle.code == codes::template_unfit || obstacle.code == codes::pool_full) {
        applicant_.wait_for_template(obstacle, end);
        return;
    }
    if (!lease().get().functions.empty()) {
        // Or small jobs would take the memory for ever.
        hold_back_later_jobs(obstacle.code == codes::memory_short ? host_gpus_ : std::vector<PciAddress>());
    }
    pause_for(std::chrono::seconds(2));
}

ChangeReport Admission::patiently(const std::function<ChangeReport()>& change) {
    const auto end = Clock::now() + wait_left_;
    const auto count_down = [&] { wait_left_ = std::max(std::chrono::ceil<Duration>(end - Clock::now()), Duration()); };
    for (std::optional<Code> obstacle;;) {
        try {
            if (obstacle) {
                reconnect_if_lost();
            }
            count_down();
            ChangeReport report = change();
            count_down();
            return report;
        } catch (const Error& error) {
            check_stop(); // For other commands, a time-out in the queue is the refusal that kept them there.
            const Code code = error.finding().code;
            if (Clock::now() >= end || !passes_by_itself(error)) {
                throw;
            }
            if (std::exchange(obstacle, code) != code) {
                log::phase("waiting: {}", error.finding().message);
                log::start_timer(std::chrono::ceil<Duration>(end - Clock::now()));
            }
            pause_after(error.finding(), end);
        }
    }
}

ChangeReport Admission::take_cards(const std::function<void()>& check) {
    ChangeReport admitted = patiently([&] {
        check();
        options_.wait = wait_left_;
        ChangeReport report = acquire_cards(options_, applicant_);
        try {
            check();
        } catch (const Error&) {
            // Whoever updates the template may need a card, and other templates' jobs can use them meanwhile.
            if (!options_.is_dry_run()) {
                (void)give_back(true);
            }
            throw;
        }
        return report;
    });
    host_gpus_.clear();
    std::ranges::transform(admitted.host.cards(), std::back_inserter(host_gpus_), &Card::gpu);
    return admitted;
}

ChangeReport Admission::start(const Selectors& cards, const AttachOptions& options) {
    options_.wait = {};
    ChangeReport attached = patiently([&] { return attach(options_, lease().get().id.uuid(), cards, options); });
    hold_back_later_jobs({});
    // Without root that is every job's lot, and the start has shown that nobody held the cards.
    std::erase_if(attached.findings, [](const Finding& one) { return one.code == codes::holders_unknown; });
    return attached;
}

Findings Admission::give_back(bool requeues) {
    options_.wait = {};
    return release_cards(options_, applicant_, requeues).findings;
}

} // namespace gpuvm
