#include "service/stream/borrowed_share.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/text.hpp"

namespace gpuvm::service::stream {

BorrowedShare::BorrowedShare(sharing::ShareRecord record, const Path& run_dir)
    : record_(std::move(record)),
      file_(sharing::memory_file(record_.uuid, run_dir), record_.file_bytes, Reach::streamed), watcher_(record_) {
    if (file_.bytes() != record_.file_bytes) {
        file_.begin_reset(record_.file_bytes);
    }
}

void BorrowedShare::log(std::string_view message, Clock::time_point now) {
    if (log_lines_.take(now)) {
        log::phase("{}: {}", record_.domain, printable(message));
    }
}

void BorrowedShare::set_record(sharing::ShareRecord record) {
    if (record.from != record_.from) {
        end_all("this guest's share was moved to another host; start the program again");
    }
    // A new watcher has no status, so nobody takes the old one for an answer to this change.
    if (record != record_) {
        watcher_ = Watcher(record);
    }
    record_ = std::move(record);
}

void BorrowedShare::end_all(const std::string& why) {
    for (std::size_t slot = 0; slot < links_.size(); ++slot) {
        kill_link(slot);
        file_.end_seat(slot, {FarewellResult::devices_unavailable, why});
    }
}

void BorrowedShare::remove() {
    end_all("this guest's share of the GPU was taken away; to get one again, run 'gpuvm share' on the host");
    unlink(file_.path().c_str());
}

void BorrowedShare::kill_link(std::size_t slot) {
    if (Link* link = links_.at(slot).get(); link != nullptr && !link->is_killed) {
        link->relay.child().kill();
        link->is_killed = true;
    }
}

void BorrowedShare::publish(Clock::time_point now) {
    const ShareView& view = watcher_.view();
    const std::span cards = std::span(view.cards).first(view.card_count);
    file_.publish({cards.begin(), cards.end()}, view.limit_bytes);
    std::ranges::copy(view.used_bytes, file_.header().used_bytes.begin());
    const std::string& fault = watcher_.status().value().fault;
    std::string line =
        fault.empty() ? fmt::format("has {} of each card that {} lends", format_bytes(view.limit_bytes), record_.from)
                      : fault;
    if (line != logged_) {
        log(logged_ = std::move(line), now);
    }
}

void BorrowedShare::poll(Clock::time_point now) {
    using State = channel::LifeMark::State;
    if (watcher_.poll(now)) {
        publish(now);
    }
    stale_ &= ~file_.finish_clearing();
    SeatSet dead;
    for (std::size_t slot = 0; slot < links_.size(); ++slot) {
        const channel::Seat& seat = file_.header().seats.at(slot);
        const State state = stale_[slot] ? State::dead : channel::LifeMark::state_of(seat.client_mark);
        if (links_.at(slot)) {
            if (state != State::alive) {
                kill_link(slot);
            }
            drop_link_if_ended(slot, now);
        } else if (state == State::dead) {
            dead.set(slot);
        } else if (state == State::alive && seat.state == channel::SeatState::asking) {
            admit(slot, now);
        } else if (state == State::alive && seat.state == channel::SeatState::serving) {
            file_.end_seat(slot, {FarewellResult::devices_unavailable,
                                  "this program's connection to the GPU is gone, as it is after the guest was saved "
                                  "and restored; start the program again"});
        }
    }
    if (dead.any() && !file_.is_clearing() && clearings_.take(now)) {
        file_.begin_clearing(dead);
    }
}

// A program makes its own attempt even if the watcher's last one has failed, so it hears today's reason.
void BorrowedShare::admit(std::size_t slot, Clock::time_point now) {
    if (file_.is_clearing(slot) || !logins_.take(now)) {
        return;
    }
    watcher_.hurry();
    channel::Seat& seat = file_.header().seats.at(slot);
    stale_ |= file_.seats_of_other_boots(seat);
    try {
        links_.at(slot) = std::make_unique<Link>(record_, file_, slot);
        seat.state = channel::SeatState::serving;
    } catch (const Error& error) {
        log(error.what(), now);
        file_.end_seat(slot, {FarewellResult::devices_unavailable,
                              fmt::format("the host cannot connect this program to its GPU: {}; {}", error.what(),
                                          error.finding().fix)});
    }
}

void BorrowedShare::drop_link_if_ended(std::size_t slot, Clock::time_point now) {
    Link& link = *links_.at(slot);
    if (!link.relay_status) {
        return;
    }
    if (!link.is_killed) {
        auto farewell = link.relay.explain_death(*link.relay_status, link.login.host());
        if (!farewell) {
            const auto cause = link.login.explain_end(RelayProcess::was_connected(*link.relay_status), now);
            if (!cause) {
                return;
            }
            farewell = {FarewellResult::devices_unavailable, *cause};
        }
        log(farewell->text, now);
        file_.end_seat(slot, *farewell);
    }
    links_.at(slot).reset();
}

void BorrowedShare::note_death(pid_t pid, int wait_status) {
    watcher_.note_death(pid, wait_status);
    for (const auto& link : links_) {
        if (link) {
            link->login.note_death(pid, wait_status);
        }
        if (link && !link->relay_status && link->relay.child().pid() == pid) {
            link->relay_status = wait_status;
        }
    }
}

void BorrowedShare::tidy(Clock::time_point now) {
    file_.mend();
    if (watcher_.status()) {
        publish(now);
    }
    SeatSet linked;
    for (std::size_t slot = 0; slot < links_.size(); ++slot) {
        if (links_.at(slot)) {
            links_.at(slot)->login.read_errors();
            linked.set(slot);
        }
    }
    if (file_.is_clearing()) {
        return;
    }
    if (linked.none() && (file_.is_used() || file_.bytes() != record_.file_bytes)) {
        file_.begin_reset(record_.file_bytes);
    } else if (linked.any() && file_.is_abandoned()) { // QEMU has ended, and no kernel has marked these seats.
        stale_ |= linked;
    }
}

} // namespace gpuvm::service::stream
