#include "gpuvm/channel/life_mark.hpp"
#include "guestlib/nvml/calls.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <string>
#include <utility>
#include <vector>

// Says how much of the share this guest and each of its processes use.
namespace gpuvm::guestlib::nvml {
namespace {

/// Reads the start of a file of /proc, and returns the number of bytes. On failure it returns -1 and sets errno.
long read_start(const std::string& path, std::span<char> buffer) {
    const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return -1;
    }
    const long count = read(fd, buffer.data(), buffer.size());
    close(fd);
    return count;
}

/// Returns the living processes that have memory of the card. A seat from before a reset of the guest still looks
/// alive, and only its boot_id shows that it is not.
std::vector<const channel::Seat*> seats_with_memory(Device device) {
    decltype(channel::Seat::boot_id) boot_id{};
    const bool knows_boot = read_start("/proc/sys/kernel/random/boot_id", boot_id) == std::ssize(boot_id);
    std::vector<const channel::Seat*> seats;
    for (const channel::Seat& seat : the_share().seats) {
        if (channel::LifeMark::state_of(seat.client_mark) == channel::LifeMark::State::alive &&
            seat.state == channel::SeatState::serving && seat.used_bytes.at(index_of(device)) != 0 &&
            (!knows_boot || seat.boot_id == boot_id)) {
            seats.push_back(&seat);
        }
    }
    return seats;
}

/// `count` gives the room in the list, and gets the number of processes.
template <typename Info>
Result list_processes(Device device, unsigned& count, Info* list) {
    const std::vector<const channel::Seat*> seats = seats_with_memory(device);
    const unsigned room = std::exchange(count, static_cast<unsigned>(seats.size()));
    if (room < count) {
        return Result::insufficient_size;
    }
    if (list == nullptr && count != 0) {
        return Result::invalid_argument;
    }
    std::ranges::transform(seats, list, [&](const channel::Seat* seat) {
        return Info{seat->pid, seat->used_bytes.at(index_of(device))};
    });
    return Result::success;
}

} // namespace

Result device_get_memory_info(Device device, Memory& memory) {
    const std::uint64_t limit = the_share().limit_bytes;
    // The use is above the limit for a moment before the service ends a worker.
    const std::uint64_t used = std::min<std::uint64_t>(the_share().used_bytes.at(index_of(device)), limit);
    memory = {limit, limit - used, used};
    return Result::success;
}

Result device_get_memory_info_v2(Device device, MemoryV2& memory) {
    if (memory.version != memory_v2_version) {
        return Result::argument_version_mismatch;
    }
    Memory first{};
    const Result result = device_get_memory_info(device, first);
    memory = {memory_v2_version, first.total, 0, first.free, first.used};
    return result;
}

Result device_get_compute_running_processes(Device device, unsigned& count, OldProcessInfo* list) {
    return list_processes(device, count, list);
}

Result device_get_compute_running_processes_v3(Device device, unsigned& count, ProcessInfo* list) {
    return list_processes(device, count, list);
}

Result device_get_graphics_running_processes_v3(Device /*device*/, unsigned& count, void* /*list*/) {
    count = 0;
    return Result::success;
}

/// The name is the first word of the command line. NVML cuts a name that is too long for the buffer.
Result system_get_process_name(unsigned pid, char& buffer, unsigned room) {
    if (room == 0) {
        return Result::invalid_argument;
    }
    const long length = read_start("/proc/" + std::to_string(pid) + "/cmdline", {&buffer, room - 1});
    if (length < 0) {
        return errno == EACCES || errno == EPERM ? Result::no_permission : Result::not_found;
    }
    (&buffer)[length] = '\0';
    return Result::success;
}

} // namespace gpuvm::guestlib::nvml
