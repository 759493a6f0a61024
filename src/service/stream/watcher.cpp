#include "service/stream/watcher.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::service::stream {
namespace {

constexpr Duration shortest_pause{500};
constexpr Duration longest_pause{15000};

} // namespace

sharing::ShareStatus unserved(const sharing::ShareRecord& record, std::string fault) {
    sharing::ShareStatus status{.fault = std::move(fault)};
    for (const PciAddress gpu : record.gpus) {
        status.cards.push_back({gpu});
    }
    return status;
}

Watcher::Watcher(sharing::ShareRecord record) : record_(std::move(record)) {
    view_.card_count = record_.gpus.size();
}

bool Watcher::poll(Clock::time_point now) {
    try {
        if (!link_ && now - failed_ >= pause_) {
            link_ = std::make_unique<Link>(record_);
            link_->wire.send(FrameKind::watch);
        }
        return link_ && read_link(*link_, now);
    } catch (const WireError& error) {
        fail(about_lender(link_->login.host(), error.what()), now);
    } catch (const Error& error) {
        fail(fmt::format("{}; {}", error.what(), error.finding().fix), now);
    }
    return true;
}

bool Watcher::read_link(Link& link, Clock::time_point now) {
    link.login.read_errors();
    link.wire.write();
    link.wire.read();
    bool has_news = false;
    for (std::optional<Frame> frame; (frame = link.wire.peek()); link.wire.pop()) {
        take_description(*frame, link.login.host());
        has_news = true;
    }
    if (link.wire.has_ended() || link.wire.silence() > Wire::patience) {
        if (auto cause = link.login.explain_end(link.wire.is_greeted(), now)) {
            fail(std::move(*cause), now);
            return true;
        }
    }
    return has_news;
}

void Watcher::take_description(Frame frame, const std::string& lender) {
    expect_of_frame(frame.kind == FrameKind::description);
    const auto view = frame.take<ShareView>();
    expect_of_frame(view.card_count <= view.cards.size());
    sharing::ShareStatus status;
    try {
        status = value_as<sharing::ShareStatus>(parse_json_object(frame.text()));
    } catch (const JsonError&) {
        expect_of_frame(false);
    }
    if (!status.fault.empty()) {
        status.fault = about_lender(lender, printable(status.fault));
    }
    view_.used_bytes = {};
    if (view.card_count > 0) {
        view_ = view;
    } else {
        status = unserved(record_, status.fault);
    }
    status_ = std::move(status);
    pause_ = {};
}

void Watcher::fail(std::string fault, Clock::time_point now) {
    link_.reset();
    status_ = unserved(record_, std::move(fault));
    view_.used_bytes = {};
    failed_ = now;
    pause_ = std::clamp(pause_ * 2, shortest_pause, longest_pause);
}

void Watcher::hurry() {
    pause_ = std::min(pause_, shortest_pause);
}

void Watcher::note_death(pid_t pid, int wait_status) {
    if (link_) {
        link_->login.note_death(pid, wait_status);
    }
}

} // namespace gpuvm::service::stream
