#include "gpuvm/worker/worker.hpp"

#include "worker/dispatcher.hpp"
#include "worker/host_functions.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <system_error>

namespace gpuvm::worker {
namespace {

/// Maps the whole window, and opens only the header and the worker's own slot to access.
void map_window(const Assignment& assignment) {
    constexpr int read_write = PROT_READ | PROT_WRITE;
    std::byte* window = channel::in_window(0);
    if (mmap(window, assignment.window_bytes, PROT_NONE, MAP_SHARED | MAP_FIXED_NOREPLACE, assignment.memory_fd,
             channel::window_offset) != window ||
        mprotect(window, channel::chunk_bytes, read_write) != 0 ||
        mprotect(channel::in_window(channel::slot_offset(assignment.slot)), channel::slot_bytes, read_write) != 0) {
        throw std::system_error(errno, std::generic_category(), "could not map the share's memory");
    }
    close(assignment.memory_fd);
}

channel::Measured ask_service(int socket) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    char byte = 0;
    if (TEMP_FAILURE_RETRY(write(socket, &byte, 1)) != 1 || TEMP_FAILURE_RETRY(read(socket, &byte, 1)) != 1) {
        _exit(EXIT_FAILURE); // The service has gone, and nobody enforces the limits.
    }
    return static_cast<channel::Measured>(byte);
}

} // namespace

void serve(const Assignment& assignment) {
    map_window(assignment);
    auto& seat = reinterpret_cast<channel::Header*>(channel::in_window(0))->seats.at(assignment.slot);
    auto& slot = *reinterpret_cast<channel::Slot*>(channel::in_window(channel::slot_offset(assignment.slot)));
    // The kernel's default would lengthen each of the shortest sleeps by 50 µs.
    prctl(PR_SET_TIMERSLACK, 1000);

    maths::reserve_variables();
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) {
        throw std::runtime_error(dlerror());
    }
    Session session([&](const char* symbol) { return reinterpret_cast<Driver::Function>(dlsym(library, symbol)); },
                    maths::Libraries::from_folders(assignment.library_folders), assignment.window_bytes,
                    *assignment.ledger, assignment.slot,
                    [socket = assignment.service_fd] { return ask_service(socket); });
    session.pacer.connect(*assignment.turns);
    session.output.capture_standard_streams();
    send_host_functions_to(slot, session.output, session.late_failures);
    Dispatcher(session, seat, slot, assignment.ledger->accounts.at(assignment.slot)).run();
}

} // namespace gpuvm::worker
