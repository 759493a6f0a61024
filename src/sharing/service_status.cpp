#include "gpuvm/sharing/service_status.hpp"

#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/base/stored_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace gpuvm::sharing {

void json_fields(JsonFields& fields, CardStatus& card) {
    fields.required("gpu", card.gpu);
    fields.required("used_bytes", card.used_bytes);
    fields.optional("card_bytes", card.card_bytes);
}

void json_fields(JsonFields& fields, ShareStatus& status) {
    fields.required("cards", status.cards);
    fields.required("memory_bytes", status.memory_bytes);
    fields.required("used_bytes", status.used_bytes);
    fields.required("processes", status.processes);
    fields.optional("fault", status.fault);
}

std::vector<PciAddress> ShareStatus::gpus() const {
    std::vector<PciAddress> addresses;
    std::ranges::transform(cards, std::back_inserter(addresses), &CardStatus::gpu);
    return addresses;
}

const CardStatus* ShareStatus::find(PciAddress gpu) const {
    const auto found = std::ranges::find(cards, gpu, &CardStatus::gpu);
    return found != cards.end() ? &*found : nullptr;
}

namespace {

constexpr int status_version = 1;
constexpr const char* status_name = "status.json";
/// The service holds a write lock on this file. So the status that a killed service has left never counts.
constexpr const char* status_lock_name = "status.lock";

struct flock whole_file(short type) {
    struct flock range {};
    range.l_type = type;
    return range;
}

} // namespace

std::optional<ServiceStatus> read_service_status(const Path& run_dir) {
    const Fd lock = Fd::open(run_dir / status_lock_name, O_RDONLY);
    struct flock holder = whole_file(F_RDLCK);
    if (!lock || fcntl(lock.get(), F_OFD_GETLK, &holder) != 0 || holder.l_type == F_UNLCK) {
        return std::nullopt;
    }
    const Path path = run_dir / status_name;
    const auto text = read_stored_file(path);
    if (!text) {
        return std::nullopt;
    }
    try {
        const Json json = parse_json_object(*text);
        require_known_version(path, field<int>(json, "version"), status_version);
        return field<ServiceStatus>(json, "shares");
    } catch (const JsonError& error) {
        throw Error(codes::state_damaged, path.string() + " is damaged", error.what(),
                    std::string("restart the service; run: sudo systemctl restart ") + service_unit);
    }
}

StatusWriter::StatusWriter(Path run_dir, const ServiceStatus& first) : run_dir_(std::move(run_dir)) {
    remove_temporary_files(run_dir_, status_name);
    write(first);
    // The file is new, and private until it is locked. So no user's read lock can keep the service from starting.
    const Path path = run_dir_ / status_lock_name;
    remove_file(path);
    lock_ = Fd::open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    struct flock range = whole_file(F_WRLCK);
    if (!lock_ || fcntl(lock_.get(), F_OFD_SETLK, &range) != 0 || fchmod(lock_.get(), 0644) != 0) {
        throw errno_error("lock " + path.string());
    }
}

void StatusWriter::write(const ServiceStatus& status) {
    if (status != written_) {
        const Json json{{"version", status_version}, {"shares", to_json_value(status)}};
        replace_file(run_dir_ / status_name, dump_json(json) + "\n", 0644);
        written_ = status;
    }
}

} // namespace gpuvm::sharing
