#include "gpuvm/apply/leases.hpp"

#include "gpuvm/apply/record_file.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace gpuvm {
namespace {

constexpr RecordFormat lease_format{"lease-", 1, "then remove its gpuvm-job domain and volumes with virsh"};

struct flock byte_of(const JobId& id, short type) {
    struct flock lock {};
    lock.l_type = type;
    lock.l_start = id.number();
    lock.l_len = 1;
    return lock;
}

Lease read_lease(const Json& json) {
    const auto id = JobId::parse(field<std::string>(json, "id"));
    if (!id) {
        throw JsonError("\"id\" is no job's");
    }
    return {.id = *id,
            .ticket = field<std::uint64_t>(json, "ticket"),
            .domain = field<std::string>(json, "domain"),
            .connection = field<std::string>(json, "connection"),
            .user = field<std::string>(json, "user"),
            .pid = field<int>(json, "pid"),
            .since = time_field(json, "since"),
            .count = field<std::size_t>(json, "count"),
            .awaited = field<std::vector<PciAddress>>(json, "awaited"),
            .functions = field<std::vector<PciAddress>>(json, "functions"),
            .storage_pool = optional_field<std::string>(json, "storage_pool"),
            .kept_until = optional_field<Json>(json, "kept_until") ? std::optional(time_field(json, "kept_until"))
                                                                   : std::nullopt};
}

std::uint64_t ticket_for_now() {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    return static_cast<std::uint64_t>(std::chrono::floor<std::chrono::microseconds>(now).count());
}

} // namespace

Leases load_leases(const Path& state_dir) {
    Leases leases;
    const std::vector<Path> paths = record_paths(state_dir, lease_format);
    const Fd folder = paths.empty() ? Fd() : Fd::open(state_dir, O_RDONLY | O_DIRECTORY);
    for (const Path& path : paths) {
        if (auto lease = load_record(path, lease_format, read_lease)) {
            // In doubt it lives, since the other mistake would destroy a running job.
            struct flock holder = byte_of(lease->id, F_WRLCK);
            lease->alive = fcntl(folder.get(), F_OFD_GETLK, &holder) != 0 || holder.l_type != F_UNLCK;
            leases.push_back(*lease);
        }
    }
    std::ranges::sort(leases, {}, &Lease::ticket);
    return leases;
}

void remove_lease(const Path& state_dir, const JobId& id) {
    const Path path = record_path(state_dir, lease_format, id.uuid());
    remove_drafts(state_dir, path.filename().string());
    remove_file(path);
}

OwnLease::OwnLease(Path state_dir, std::string domain, std::string connection)
    : state_dir_(std::move(state_dir)), lease_{.id = JobId::random(),
                                               .ticket = ticket_for_now(),
                                               .domain = std::move(domain),
                                               .connection = std::move(connection),
                                               .user = caller_name(),
                                               .pid = getpid(),
                                               .since = current_time(),
                                               .alive = true} {}

OwnLease::~OwnLease() {
    if (sign_of_life_ && lease_.functions.empty()) {
        unlink(record_path(state_dir_, lease_format, lease_.id.uuid()).c_str());
    }
}

void OwnLease::store(const Lease& lease) {
    if (!sign_of_life_) {
        make_state_folder(state_dir_);
        Fd folder = Fd::open(state_dir_, O_RDONLY | O_DIRECTORY);
        const struct flock mark = byte_of(lease_.id, F_RDLCK);
        if (!folder || fcntl(folder.get(), F_OFD_SETLK, &mark) != 0) {
            throw errno_error("lock " + state_dir_.string());
        }
        sign_of_life_ = std::move(folder);
    } else if (lease == lease_) {
        return;
    }
    store_record(record_path(state_dir_, lease_format, lease.id.uuid()), lease_format,
                 {{"id", lease.id.uuid()},
                  {"ticket", lease.ticket},
                  {"domain", lease.domain},
                  {"connection", lease.connection},
                  {"user", lease.user},
                  {"pid", lease.pid},
                  {"since", time_json(lease.since)},
                  {"count", lease.count},
                  {"awaited", lease.awaited},
                  {"functions", lease.functions},
                  {"storage_pool", or_null(lease.storage_pool)},
                  {"kept_until", lease.kept_until ? time_json(*lease.kept_until) : Json()}});
    lease_ = lease;
}

} // namespace gpuvm
