#include "service/service.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/sharing/host_libraries.hpp"
#include "service/file_view.hpp"
#include "service/meter.hpp"
#include "service/record_watch.hpp"
#include "service/share.hpp"
#include "service/stream/borrowed_shares.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace gpuvm::service {
namespace {

/// How often the service looks at the records, tidies each share, and writes the status.
constexpr Duration chore_interval{100};
constexpr std::size_t max_shares = 1024;

/// Tells systemd that the service is ready, if systemd has started it.
void notify_ready() {
    const char* variable = std::getenv("NOTIFY_SOCKET");
    if (variable == nullptr) {
        return;
    }
    sockaddr_un address{AF_UNIX, {}};
    const std::size_t length = std::string_view(variable).copy(address.sun_path, sizeof address.sun_path);
    if (address.sun_path[0] == '@') {
        address.sun_path[0] = '\0';
    }
    constexpr std::string_view ready = "READY=1";
    const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    require(sendto(sender.get(), ready.data(), ready.size(), 0, reinterpret_cast<const sockaddr*>(&address),
                   static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length)),
            "tell systemd that the service is ready");
}

Fd block_child_signal() {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    (void)std::signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &set, nullptr);
    return Fd(signalfd(-1, &set, SFD_CLOEXEC));
}

/// Returns whether a signal has arrived on a non-blocking signalfd.
bool take_signal(const Fd& signals) {
    signalfd_siginfo info{};
    return read(signals.get(), &info, sizeof info) > 0;
}

class Service {
public:
    Service(const Path& state_dir, Path run_dir, std::optional<Path> cgroups, std::vector<Path> library_folders)
        : run_dir_(std::move(run_dir)), cgroups_(std::move(cgroups)), library_folders_(std::move(library_folders)),
          watch_(state_dir) {
        for (const Fd* signals : {&stop_signals_, &child_signal_}) {
            require(fcntl(signals->get(), F_SETFL, O_NONBLOCK), "watch for signals");
            poller_.watch(*signals);
        }
        do_chores(Clock::now());
        remove_orphans(state_dir);
        status_.emplace(run_dir_, status());
    }

    void run() {
        for (Clock::time_point now = Clock::now();;) {
            Duration pause = vacant_poll_interval;
            each_share(now, [&](const Share& share) { pause = std::min(pause, share.poll_interval(now)); });
            const bool has_input = poller_.wait(pause);
            now = Clock::now();
            if (has_input && take_signal(stop_signals_)) {
                break;
            }
            if (has_input) {
                read_input(now);
            }
            mps_pool_.supervise(now);
            each_share(now, [&](Share& share) { share.poll_seats(now); });
            borrowed_.each(now, [&](stream::BorrowedShare& share) { share.poll(now); });
            begin_measurements(now);
            if (now >= next_chores_) {
                do_chores(now);
            }
        }
        const auto end = [](auto& share) {
            share.end_all("the host's service for shared GPUs was stopped; start the program again once it runs");
        };
        each_share(Clock::now(), end);
        borrowed_.each(Clock::now(), end);
    }

private:
    /// Lets no failure of one share reach the others.
    template <typename Work>
    void each_share(Clock::time_point now, Work work) {
        for (auto& entry : shares_) {
            try {
                work(entry.second);
            } catch (const std::exception& exception) {
                entry.second.log(exception.what(), now);
            }
        }
    }

    template <typename Work>
    void each_share_of(PciAddress card, Clock::time_point now, Work work) {
        each_share(now, [&](Share& share) {
            if (has(share.record().gpus, card)) {
                work(share);
            }
        });
    }

    void read_input(Clock::time_point now) {
        if (take_signal(child_signal_)) {
            int wait_status = 0;
            for (pid_t pid = 0; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
                each_share(now, [&](Share& share) { share.note_death(pid, wait_status, now); });
                borrowed_.each(now, [&](stream::BorrowedShare& share) { share.note_death(pid, wait_status); });
            }
        }
        for (auto& entry : meters_) {
            const PciAddress card = entry.first;
            if (const auto uses = entry.second.receive(now)) {
                each_share_of(card, now, [&](Share& share) { share.end_measurement(card, *uses, now); });
            }
        }
        each_share(now, [](Share& share) { share.read_requests(); });
    }

    void begin_measurements(Clock::time_point now) {
        for (auto& entry : meters_) {
            const PciAddress card = entry.first;
            Meter& meter = entry.second;
            bool is_wanted = false;
            if (meter.can_measure()) {
                each_share_of(card, now,
                              [&](Share& share) { is_wanted = is_wanted || share.wants_measurement(card, now); });
            }
            if (is_wanted) {
                each_share_of(card, now, [&](Share& share) { share.begin_measurement(card, now); });
                meter.begin_measurement(now);
            }
        }
    }

    void do_chores(Clock::time_point now) {
        next_chores_ = now + chore_interval;
        if (watch_.refresh() || !unserved_.empty()) {
            follow_records(now);
        }
        for (auto& [card, meter] : meters_) {
            meter.supervise(now);
        }
        give_terms(now);
        each_share(now, [&](Share& share) { share.tidy(now); });
        borrowed_.each(now, [&](stream::BorrowedShare& share) { share.tidy(now); });
        try {
            if (status_) {
                status_->write(status());
            }
        } catch (const Error& error) {
            log_problem(error.what(), now);
        }
    }

    /// Makes the shares and the meters match the records.
    void follow_records(Clock::time_point now) {
        borrowed_.keep_only(watch_.records(), now);
        for (auto entry = shares_.begin(); entry != shares_.end();) {
            const auto watched = watch_.records().find(entry->first);
            if (watched != watch_.records().end() && stream::is_borrowed(watched->second)) {
                entry->second.end_all("this guest's share was moved to another host; start the program again");
                entry = shares_.erase(entry);
            } else if (watched != watch_.records().end()) {
                ++entry;
            } else {
                entry->second.log("has no share any more", now);
                entry->second.remove();
                entry = shares_.erase(entry);
            }
        }
        const sharing::ServiceStatus before = std::exchange(unserved_, {});
        for (const auto& [uuid, watched] : watch_.records()) {
            const std::string fault = watched.record ? follow_record(*watched.record, now) : watched.fault;
            if (!fault.empty()) {
                sharing::ShareStatus& status = unserved_[uuid];
                status.fault = fault;
                for (const PciAddress gpu : watched.record ? watched.record->gpus : std::vector<PciAddress>()) {
                    status.cards.push_back({gpu});
                }
                if (!before.contains(uuid)) {
                    log_problem(fault, now);
                }
            }
        }
        std::set<PciAddress> cards;
        for (const auto& entry : shares_) {
            for (const PciAddress card : entry.second.record().gpus) {
                cards.insert(card);
                meters_.try_emplace(card, card, poller_);
            }
        }
        std::erase_if(meters_, [&](const auto& entry) { return !cards.contains(entry.first); });
    }

    /// Returns why the record cannot be served, or an empty text.
    std::string follow_record(const sharing::ShareRecord& record, Clock::time_point now) {
        try {
            if (!record.from.empty()) {
                borrowed_.follow(record, now);
                return "";
            }
            if (const auto known = shares_.find(record.uuid); known != shares_.end()) {
                known->second.set_record(record, now);
                return "";
            }
            if (shares_.size() >= max_shares) {
                return fmt::format("the host has {} shares already; end one of them", max_shares);
            }
            std::set<uid_t> users;
            for (const auto& entry : shares_) {
                users.insert(entry.second.user());
            }
            shares_.try_emplace(record.uuid, record, run_dir_, cgroups_, choose_worker_user(record.uuid, users),
                                poller_, time_keeper_, [this] { return find_libraries(); });
            return "";
        } catch (const std::exception& exception) {
            return exception.what();
        }
    }

    /// Gives each share its terms. If the shares do not fit, those with the older records are served.
    void give_terms(Clock::time_point now) {
        std::multimap<std::chrono::nanoseconds, Share*> by_age;
        for (auto& [uuid, share] : shares_) {
            by_age.emplace(watch_.records().at(uuid).written, &share);
        }
        std::vector<Demand> demands;
        for (const auto& [written, share] : by_age) {
            demands.push_back({share->record().gpus, share->record().memory_bytes, share->limit_bytes()});
        }
        auto next = by_age.begin();
        for (std::optional<Terms>& terms : divide_cards(demands, meters_)) {
            Share& share = *next++->second;
            if (!terms) {
                continue;
            }
            if (terms->fault.empty()) {
                terms->fault = watch_.records().at(share.record().uuid).fault;
            }
            if (share.record().mps) {
                add_mps(*terms, mps_pool_);
            }
            share.set_terms(std::move(*terms), now);
        }
    }

    /// Searches anew for each worker, so that a later installation needs no restart.
    std::vector<Path> find_libraries() {
        const sharing::HostLibraries found = sharing::find_host_libraries(library_folders_);
        if (std::exchange(unused_libraries_, found.unused) != found.unused) {
            for (const sharing::UnusedPlace& place : found.unused) {
                log_problem(
                    fmt::format("not using the libraries in {}: {}; {}", place.path.string(), place.cause, place.fix),
                    Clock::now());
            }
        }
        return found.folders;
    }

    /// Removes the files of the shares that ended while no service ran.
    void remove_orphans(const Path& state_dir) const {
        for (const std::string& uuid : list_folder(run_dir_ / "memory")) {
            if (sharing::is_domain_uuid(uuid) && !is_present(sharing::record_path(state_dir, uuid))) {
                unlink(sharing::memory_file(uuid, run_dir_).c_str());
            }
        }
    }

    [[nodiscard]] sharing::ServiceStatus status() const {
        sharing::ServiceStatus all = unserved_;
        borrowed_.add_status(all);
        for (const auto& [uuid, share] : shares_) {
            if (auto one = share.status()) {
                all.try_emplace(uuid, std::move(*one));
            }
        }
        return all;
    }

    void log_problem(const std::string& message, Clock::time_point now) {
        if (log_lines_.take(now)) {
            log::phase("{}", message);
        }
    }

    Path run_dir_;
    std::optional<Path> cgroups_;
    std::vector<Path> library_folders_;
    std::vector<sharing::UnusedPlace> unused_libraries_;
    Fd stop_signals_ = block_stop_signals();
    Fd child_signal_ = block_child_signal();
    Poller poller_;
    RecordWatch watch_;
    std::map<PciAddress, Meter> meters_;
    TimeKeeper time_keeper_;
    MpsPool mps_pool_{run_dir_ / "mps", poller_};
    std::map<std::string, Share> shares_;
    stream::BorrowedShares borrowed_{run_dir_};
    /// The records that have no Share, with the reason.
    sharing::ServiceStatus unserved_;
    std::optional<sharing::StatusWriter> status_;
    Clock::time_point next_chores_;
    RateLimit log_lines_{Duration(6000), 30};
};

Fd lock_run_folder(const Path& run_dir) {
    const Path path = run_dir / "service.lock";
    Fd lock = Fd::open(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
    require(lock.get(), "open " + path.string());
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
        throw Error(codes::lock_busy, "another service is using " + run_dir.string(), "",
                    "stop that service, or name another folder with --run-dir");
    }
    return lock;
}

/// Gives the children that have been killed a moment to give the card up, so that it is free when the service ends.
void reap_children() {
    const auto end = Clock::now() + std::chrono::seconds(5);
    while (waitpid(-1, nullptr, WNOHANG) >= 0 && Clock::now() < end) {
        std::this_thread::sleep_for(Duration(2));
    }
}

} // namespace

void serve(const Path& state_dir, const Path& run_dir, Cgroup cgroup, const std::vector<Path>& library_folders) {
    if (geteuid() != 0) {
        throw Error(codes::needs_root, "the service needs root", "it gives each guest's workers a user of their own",
                    fmt::format("run: sudo systemctl start {}", sharing::service_unit));
    }
    umask(022);
    (void)std::signal(SIGPIPE, SIG_IGN);
    make_folder(run_dir, 0755);
    const Fd lock = lock_run_folder(run_dir);
    prepare_memory_folder(run_dir / "memory");
    // libvirt must see the mount above, and nobody else needs those that follow.
    leave_host_mounts();
    anchor_library_path();
    if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    // The personality takes effect in the programs that this thread starts. worker::serve says why it needs it.
    require(personality(ADDR_COMPAT_LAYOUT), "set the layout of the workers' addresses");
    {
        Service service(state_dir, run_dir, cgroup == Cgroup::delegated ? take_over_cgroup() : std::nullopt,
                        library_folders);
        notify_ready();
        service.run();
    }
    reap_children();
}

} // namespace gpuvm::service
