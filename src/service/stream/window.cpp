#include "service/stream/window.hpp"

#include "service/sandbox.hpp"
#include "service/syscall_filter.hpp"

#include <sched.h>
#include <sys/prctl.h>

namespace gpuvm::service::stream {

Ending overwritten_memory() {
    return {{FarewellResult::unknown, "something has overwritten the memory through which this program reaches the "
                                      "host; look for a stray write in the program, and start it again"}};
}

channel::StreamedSlot& Window::slot(std::size_t number) const {
    return *reinterpret_cast<channel::StreamedSlot*>(&mapping_.as<std::byte>() + channel::slot_offset(number));
}

std::span<std::byte> Window::pinned(std::uint64_t offset, std::uint64_t bytes) const {
    if (offset < channel::first_pinned_chunk * channel::chunk_bytes || offset > bytes_ || bytes == 0 ||
        bytes > bytes_ - offset) {
        throw overwritten_memory();
    }
    return {&mapping_.as<std::byte>() + offset, bytes};
}

void Window::send_range(Wire& wire, const channel::Transfer& transfer) const {
    const Bytes range = pinned(transfer.offset, transfer.bytes);
    for (std::size_t done = 0; done < range.size(); done += max_piece_bytes) {
        wire.send(FrameKind::pinned_data, bytes_of(transfer.offset + done),
                  range.subspan(done, std::min(range.size() - done, max_piece_bytes)));
        wire.write(); // The first pieces are on their way while the rest is copied.
    }
}

UsedBytes read_used_bytes(const channel::CardBytes& shared) {
    UsedBytes used{};
    std::ranges::copy(shared, used.begin());
    return used;
}

void give_up_root(const std::string& uuid) {
    // The kernel's default would lengthen each of the shortest sleeps by 50 µs.
    prctl(PR_SET_TIMERSLACK, 1000);
    const uid_t user = choose_worker_user("stream " + uuid, {});
    require(unshare(CLONE_NEWNET | CLONE_NEWIPC), "make the namespaces of a stream");
    drop_privileges(user, {});
}

void allow_only_pumping() {
    allow_only("read write ppoll sched_yield clock_gettime futex brk mmap munmap mremap madvise exit exit_group "
               "rt_sigprocmask rt_sigreturn restart_syscall");
}

} // namespace gpuvm::service::stream
