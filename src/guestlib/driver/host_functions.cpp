#include "guestlib/driver/host_functions.hpp"

#include "gpuvm/channel/backoff.hpp"
#include "gpuvm/channel/futex.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/own_calls.hpp"

#include <cstdio>
#include <map>

namespace gpuvm::guestlib::driver {
namespace {

struct HostFunctions {
    struct Entry {
        HostFunction function;
        Runs runs = Runs::once;
    };

    std::mutex mutex;
    bool has_thread = false;
    Word last_number = 0;
    std::map<Word, Entry> by_number;
    /// The numbers of the functions in graphs, by function and data.
    std::map<std::pair<Word, Word>, Word> in_graphs;
};

/// 1 if a host function is expected that the thread has not yet heard of.
std::atomic<std::uint32_t> is_expected = 0;
std::atomic<bool> thread_sleeps = false;

void run_posted(Word number, Result status) {
    auto& all = immortal<HostFunctions>();
    std::unique_lock lock(all.mutex);
    const auto found = all.by_number.find(number);
    if (found == all.by_number.end()) {
        return;
    }
    const HostFunction posted = found->second.function;
    if (found->second.runs == Runs::once) {
        all.by_number.erase(found);
    }
    lock.unlock();
    if (posted.is_stream_callback) {
        from_word<void (*)(Word, Result, Word)>(posted.function)(posted.stream, status, posted.data);
    } else {
        from_word<void (*)(Word)>(posted.function)(posted.data);
    }
}

/// A thread that waits for the worker sees a posted function at once, and wakes this one. So the long sleeps delay
/// only a function for which no call waits.
void* serve_host_functions(void* argument) {
    using namespace std::chrono_literals;
    constexpr channel::Pace pace{500us, 64, 100ms};
    const Connection& connection = *static_cast<Connection*>(argument);
    channel::Slot& slot = connection.slot();
    this_thread.runs_host_functions = true;
    for (channel::Backoff backoff(pace); connection.is_alive();) {
        if (const std::uint32_t posted = slot.callbacks_posted; posted != slot.callbacks_done) {
            if (slot.text_bytes != 0) {
                (void)std::fwrite(slot.text.data(), 1, std::min<std::size_t>(slot.text_bytes, slot.text.size()),
                                  slot.text_descriptor == 1 ? stdout : stderr);
            }
            run_posted(slot.callback, slot.callback_status);
            slot.callbacks_done = posted;
            is_expected = 1;
        }
        if (is_expected != 0) {
            is_expected = 0;
            backoff = channel::Backoff(pace);
        }
        if (const auto sleep = backoff.pause_or_suggest_sleep(); sleep.count() > 0) {
            thread_sleeps = true;
            channel::futex_wait(is_expected, 0, sleep);
            thread_sleeps = false;
        }
    }
    return nullptr;
}

} // namespace

void start_host_function_thread() {
    auto& all = immortal<HostFunctions>();
    const std::lock_guard lock(all.mutex);
    if (!all.has_thread) {
        pthread_detach(channel::start_quiet_thread(serve_host_functions, process.connection));
        all.has_thread = true;
    }
}

Word register_host_function(const HostFunction& function, Runs runs) {
    check(function.function != 0 ? cuda::success : cuda::invalid_value);
    start_host_function_thread();
    process.has_host_functions = true;
    auto& all = immortal<HostFunctions>();
    const std::lock_guard lock(all.mutex);
    Word number = ++all.last_number;
    if (runs == Runs::in_graph) {
        number = all.in_graphs.try_emplace({function.function, function.data}, number).first->second;
    }
    all.by_number[number] = {function, runs};
    return number;
}

void expect_host_function() {
    if (is_expected == 0 && is_expected.exchange(1) == 0 && thread_sleeps) {
        channel::futex_wake(is_expected);
    }
}

Result own::cuLaunchHostFunc(Word stream, Word function, Word data) {
    const Word number = register_host_function({function, data}, is_capturing(stream) ? Runs::in_graph : Runs::once);
    expect_host_function();
    return remote(Call::cuLaunchHostFunc, stream, 0, number);
}

Result own::cuStreamAddCallback(Word stream, Word function, Word data, unsigned flags) {
    const Word number = register_host_function({function, data, true, stream}, Runs::once);
    expect_host_function();
    return remote(Call::cuStreamAddCallback, stream, 0, number, flags);
}

} // namespace gpuvm::guestlib::driver
