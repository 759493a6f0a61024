#include "gpuvm/engine/store/leases.hpp"

#include "engine/store/record_file.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/process/process.hpp"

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

constexpr const char* lock_folder = "/run/lock";

Fd open_folder(const Path& folder) {
    return Fd::open(folder, O_RDONLY | O_DIRECTORY);
}

Fd show_life(const Path& folder, const JobId& id) {
    Fd opened = open_folder(folder);
    const struct flock mark = byte_of(id, F_RDLCK);
    if (!opened || fcntl(opened.get(), F_OFD_SETLK, &mark) != 0) {
        throw errno_error("lock " + folder.string());
    }
    return opened;
}

/// In doubt it lives, since the other mistake would destroy a running job.
bool shows_life(const Path& folder, const JobId& id) {
    const Fd opened = open_folder(folder);
    if (!opened) {
        return errno != ENOENT;
    }
    struct flock holder = byte_of(id, F_WRLCK);
    return fcntl(opened.get(), F_OFD_GETLK, &holder) != 0 || holder.l_type != F_UNLCK;
}

Lease read_lease(const Json& json) {
    const auto id = JobId::parse(field<std::string>(json, "id"));
    if (!id) {
        throw JsonError("\"id\" is no job's");
    }
    const auto volumes = optional_field<std::vector<std::string>>(json, "volumes").value_or(std::vector<std::string>());
    if (!std::ranges::all_of(volumes, [&](const std::string& name) { return name.starts_with(id->name() + "-"); })) {
        throw JsonError("\"volumes\" names a volume that is not the job's");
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
            .kept_until =
                optional_field<Json>(json, "kept_until") ? std::optional(time_field(json, "kept_until")) : std::nullopt,
            .volumes = volumes,
            .request = optional_field<std::string>(json, "request").value_or("")};
}

Json lease_json(const Lease& lease) {
    return {{"id", lease.id.uuid()},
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
            {"kept_until", lease.kept_until ? time_json(*lease.kept_until) : Json()},
            {"volumes", lease.volumes},
            {"request", lease.request}};
}

std::optional<Lease> load_lease_file(const Path& path) {
    auto lease = load_record(path, lease_format, read_lease);
    if (lease) {
        lease->alive = shows_life(lock_folder, lease->id) || shows_life(path.parent_path(), lease->id);
    }
    return lease;
}

std::uint64_t ticket_for_now() {
    const auto now = Clock::now().time_since_epoch();
    return static_cast<std::uint64_t>(std::chrono::floor<std::chrono::microseconds>(now).count());
}

} // namespace

Leases load_leases(const Path& state_dir) {
    Leases leases;
    for (const Path& path : record_paths(state_dir, lease_format)) {
        if (const auto lease = load_lease_file(path)) {
            leases.push_back(*lease);
        }
    }
    std::ranges::sort(leases, {}, &Lease::ticket);
    return leases;
}

std::optional<Lease> load_lease(const Path& state_dir, const JobId& id) {
    return load_lease_file(record_path(state_dir, lease_format, id.uuid()));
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
    if (is_stored_ && lease_.functions.empty()) {
        unlink(record_path(state_dir_, lease_format, lease_.id.uuid()).c_str());
    }
}

void OwnLease::store(const Lease& lease) {
    const std::lock_guard lock(mutex_);
    make_state_folder(state_dir_);
    write(lease);
    lease_ = lease;
    is_stored_ = true;
}

void OwnLease::renew() {
    const std::lock_guard lock(mutex_);
    if (is_stored_ && is_present(state_dir_)) {
        write(lease_);
    }
}

void OwnLease::write(const Lease& lease) {
    signs_of_life_ = {show_life(state_dir_, lease.id), show_life(lock_folder, lease.id)};
    if (load_lease(state_dir_, lease.id) != lease) {
        store_record(record_path(state_dir_, lease_format, lease.id.uuid()), lease_format, lease_json(lease));
    }
}

} // namespace gpuvm
