#include "service/mps.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/sharing/mps_programs.hpp"
#include "service/mps_daemon.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace gpuvm::service {
namespace {

constexpr Duration mps_start_patience{30'000};
/// MPS may never answer a request to stop a client, and it does not recover from that.
constexpr Duration mps_answer_patience{10'000};
constexpr Duration shortest_mps_pause{100};
constexpr Duration longest_mps_pause{5000};
/// The clients and the server exchange their messages through files in this tmpfs.
constexpr std::uint64_t mps_folder_bytes = std::uint64_t{1} << 30U;
/// Before Volta, the clients of MPS have one address space, and NVML does not tell their memory apart.
constexpr int oldest_mps_capability = 7;

std::string read_the_journal() {
    return fmt::format("on the host, run: journalctl -u {}", sharing::service_unit);
}

} // namespace

Mps::Mps(Path folder, uid_t user, const std::vector<sharing::HostCard>& cards, const Poller& poller)
    : folder_(std::move(folder)), user_(user), cards_(cards), poller_(&poller) {
    supervise(Clock::now());
}

Sandbox Mps::joined(Sandbox sandbox) const {
    if (!is_ready_ || !cache_ || !pipes_) {
        throw Error(codes::not_shareable, fault_, "", "");
    }
    sandbox.user = user_;
    sandbox.cache = cache_->folder();
    sandbox.mps_folder = pipes_->folder();
    return sandbox;
}

void Mps::adopt(const std::shared_ptr<Child>& worker) {
    std::erase_if(workers_, [](const std::weak_ptr<Child>& known) { return known.expired(); });
    workers_.push_back(worker);
}

void Mps::dismiss(std::shared_ptr<Child> worker) {
    if (!is_ready_) {
        worker->kill();
        return;
    }
    leaving_.push_back(std::move(worker));
    ask_to_dismiss(Clock::now());
}

void Mps::ask_to_dismiss(Clock::time_point now) {
    if (process_ && !deadline_ && !leaving_.empty()) {
        const pid_t pid = leaving_.front()->pid();
        send(process_->socket().get(), &pid, sizeof pid, MSG_DONTWAIT | MSG_NOSIGNAL);
        deadline_ = now + mps_answer_patience;
    }
}

void Mps::supervise(Clock::time_point now) {
    receive(now);
    if (deadline_ && now > *deadline_) {
        fail("NVIDIA's MPS gave no answer; " + read_the_journal(), now);
    }
    if (process_ || now < next_start_) {
        return;
    }
    try {
        start(now);
    } catch (const std::exception& exception) {
        const Finding finding = to_error(exception).finding();
        fail(finding.summary() + "; " + finding.fix, now);
    }
}

void Mps::start(Clock::time_point now) {
    last_start_ = now;
    Sandbox sandbox{user_, {}, folder_.string() + "-cache"};
    for (const sharing::HostCard& card : cards_) {
        if (card.capability_major < oldest_mps_capability) {
            throw Error(codes::not_shareable, fmt::format("the card {} is too old for --mps", card.address.str()),
                        "MPS keeps its clients apart only from the Volta generation on", "share it without --mps");
        }
        sandbox.cards.push_back({card.address, card.uuid});
    }
    sandbox.programs = sharing::find_mps_programs();
    if (!cache_) {
        cache_.emplace(sandbox.cache, user_);
    }
    sandbox.mps_folder = pipes_.emplace(folder_, user_, mps_folder_bytes).folder();
    process_.emplace(with_sandbox({"mps"}, sandbox), SOCK_SEQPACKET, STDERR_FILENO, std::vector<int>{});
    poller_->watch(process_->socket());
    deadline_ = now + mps_start_patience;
}

void Mps::receive(Clock::time_point now) {
    while (process_) {
        std::array<char, 512> packet{};
        const long length = recv(process_->socket().get(), packet.data(), packet.size() - 1, MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN) {
            return;
        }
        const auto kind = static_cast<MpsPacket>(packet.front());
        if (kind != MpsPacket::done) {
            const char* why = kind == MpsPacket::fault ? &packet.at(1) : "its supervisor has ended";
            fail(fmt::format("NVIDIA's MPS does not run: {}; {}", why, read_the_journal()), now);
            return;
        }
        if (!std::exchange(is_ready_, true)) {
            fault_.clear();
        } else if (!leaving_.empty()) {
            leaving_.front()->kill();
            leaving_.pop_front();
        }
        deadline_.reset();
        ask_to_dismiss(now);
    }
}

void Mps::fail(std::string fault, Clock::time_point now) {
    const bool has_lasted = is_ready_ && now - last_start_ > longest_mps_pause;
    retry_pause_ = std::clamp(has_lasted ? Duration(0) : 2 * retry_pause_, shortest_mps_pause, longest_mps_pause);
    next_start_ = now + retry_pause_;
    is_restart_ = is_ready_;
    if (fault != fault_) {
        log::phase("{}", fault);
    }
    fault_ = std::move(fault);
    stop();
}

void Mps::stop() {
    for (const std::weak_ptr<Child>& known : std::exchange(workers_, {})) {
        if (const std::shared_ptr<Child> worker = known.lock()) {
            worker->kill();
        }
    }
    leaving_.clear();
    if (process_) {
        kill(-process_->pid(), SIGKILL); // No program of MPS can leave this process group.
        ++end_count_;
    }
    process_.reset();
    pipes_.reset();
    deadline_.reset();
    is_ready_ = false;
}

std::shared_ptr<Mps> MpsPool::for_cards(const std::vector<sharing::HostCard>& cards) {
    std::set<std::string> uuids;
    for (const sharing::HostCard& card : cards) {
        uuids.insert(card.uuid);
    }
    if (const auto known = by_uuids_.find(uuids); known != by_uuids_.end()) {
        return known->second;
    }
    std::set<uid_t> users;
    for (const auto& entry : by_uuids_) {
        users.insert(entry.second->user());
    }
    const uid_t user = choose_mps_user(users);
    return by_uuids_[uuids] = std::make_shared<Mps>(folder_ / std::to_string(user), user, cards, *poller_);
}

void MpsPool::supervise(Clock::time_point now) {
    std::erase_if(by_uuids_, [](const auto& entry) { return entry.second.use_count() == 1; });
    for (const auto& entry : by_uuids_) {
        entry.second->supervise(now);
    }
}

} // namespace gpuvm::service
