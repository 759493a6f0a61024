#include "guestlib/driver/contexts.hpp"

#include "guestlib/driver/kernels.hpp"
#include "guestlib/driver/own_calls.hpp"
#include "guestlib/driver/pinned_memory.hpp"
#include "guestlib/driver/staging.hpp"

#include <pthread.h>

#include <map>
#include <vector>

namespace gpuvm::guestlib::driver {
namespace {

/// The contexts below a thread's current one. A thread gets this when it first needs it, and its address names the
/// thread.
using ContextStack = std::vector<Word>;

struct DefaultStreams {
    std::mutex mutex;
    std::map<std::pair<const ContextStack*, Word>, Word> by_thread_and_context;
    /// The streams of ended threads that still had work. The legacy stream would not wait for a destroyed stream.
    std::vector<Word> busy;
};

/// Each is 0 while its context is not active.
std::array<std::atomic<Word>, channel::max_cards> primary_contexts;
std::atomic<Word> first_context = 0;
std::atomic<bool> has_several_contexts = false;

void note_context(Word context) {
    if (Word first = 0; !first_context.compare_exchange_strong(first, context) && first != context) {
        has_several_contexts = true;
    }
}

/// Call this only for a device that the worker has accepted.
std::atomic<Word>& primary_context_of(int device) {
    return primary_contexts.at(static_cast<std::size_t>(device));
}

void destroy_default_streams(const ContextStack* thread) {
    auto& streams = immortal<DefaultStreams>();
    std::vector<Word> own;
    {
        const std::lock_guard lock(streams.mutex);
        own.swap(streams.busy);
        std::erase_if(streams.by_thread_and_context, [&](const auto& entry) {
            return entry.first.first == thread && own.emplace_back(entry.second) != 0;
        });
    }
    for (const Word stream : own) {
        if (remote(Call::gpuvmQueryQuietly, stream) == cuda::not_ready) {
            const std::lock_guard lock(streams.mutex);
            streams.busy.push_back(stream);
        } else {
            remote(Call::cuStreamDestroy_v2, stream);
        }
    }
}

void end_thread(void* value) noexcept {
    const std::unique_ptr<ContextStack> stack(static_cast<ContextStack*>(value));
    try {
        if (process.connection != nullptr) {
            destroy_default_streams(stack.get());
        }
    } catch (...) { // The worker has gone, and the streams with it.
    }
}

ContextStack& context_stack() {
    static const pthread_key_t key = [] {
        pthread_key_t made{};
        check(pthread_key_create(&made, end_thread) == 0 ? cuda::success : cuda::out_of_memory);
        return made;
    }();
    if (pthread_getspecific(key) == nullptr) {
        pthread_setspecific(key, new ContextStack());
    }
    return required(static_cast<ContextStack*>(pthread_getspecific(key)));
}

/// Drops what this library has kept for a context that has ended.
void forget_context(Word context) {
    {
        auto& streams = immortal<DefaultStreams>();
        const std::lock_guard lock(streams.mutex);
        std::erase_if(streams.by_thread_and_context, [&](const auto& entry) { return entry.first.second == context; });
    }
    forget_kernels();
    forget_staging(context);
    free_pinned_memory_of(context);
    process.has_faulted = false;
}

Result end_primary_context(Call call, int device) {
    check(remote(call, device));
    unsigned flags = 0;
    int is_active = 0;
    check(remote(Call::cuDevicePrimaryCtxGetState, device, &flags, &is_active));
    if (is_active == 0) {
        forget_context(primary_context_of(device).exchange(0));
    }
    return cuda::success;
}

void pop_context() {
    ContextStack& stack = context_stack();
    this_thread.context = stack.empty() ? 0 : stack.back();
    stack.resize(stack.empty() ? 0 : stack.size() - 1);
}

constexpr const char* partitions_reason = "pass a whole GPU through with 'gpuvm attach'";

} // namespace

Word own_default_stream() {
    auto& streams = immortal<DefaultStreams>();
    const std::pair<const ContextStack*, Word> key(&context_stack(), current_context());
    std::unique_lock lock(streams.mutex);
    if (const auto found = streams.by_thread_and_context.find(key); found != streams.by_thread_and_context.end()) {
        return found->second;
    }
    lock.unlock();
    Word stream = 0;
    check(remote(Call::cuStreamCreate, &stream, 0));
    lock.lock();
    return streams.by_thread_and_context[key] = stream;
}

int device_of(Word context) {
    int device = static_cast<int>(std::find(primary_contexts.begin(), primary_contexts.end(), context) -
                                  primary_contexts.begin());
    if (context == 0 || device == std::ssize(primary_contexts)) {
        const ContextScope scope(context);
        check(remote(Call::cuCtxGetDevice, &device));
    }
    return device;
}

Word context_of_stream(Word stream) {
    Word context = current_context();
    if (has_several_contexts && stream > cuda::per_thread_stream) {
        check(remote(Call::cuStreamGetCtx, stream, &context));
    }
    return context;
}

void synchronize_other_devices(Word context) {
    for (const Word primary : primary_contexts) {
        if (primary != 0 && primary != context) {
            check(own::cuCtxSynchronize_v2(primary));
        }
    }
}

bool is_capturing(Word stream) {
    int status = 0;
    return process.captures != 0 &&
           (remote(Call::cuStreamIsCapturing, stream, &status) != cuda::success || status != 0);
}

Result own::cuDevicePrimaryCtxRetain(Word* context, int device) {
    check(remote(Call::cuDevicePrimaryCtxRetain, &required(context), device));
    primary_context_of(device) = *context;
    note_context(*context);
    return cuda::success;
}

Result own::cuDevicePrimaryCtxRelease_v2(int device) {
    return end_primary_context(Call::cuDevicePrimaryCtxRelease_v2, device);
}

Result own::cuDevicePrimaryCtxReset_v2(int device) {
    return end_primary_context(Call::cuDevicePrimaryCtxReset_v2, device);
}

Result own::cuCtxCreate_v2(Word* context, unsigned flags, int device) {
    check(remote(Call::cuCtxCreate_v2, context, flags, device));
    note_context(*context);
    return cuCtxPushCurrent_v2(*context);
}

Result own::cuCtxCreate_v3(Word* context, const void* affinities, int count, unsigned flags, int device) {
    if (affinities != nullptr && count > 0) {
        refuse("a context with an execution affinity", partitions_reason);
    }
    return cuCtxCreate_v2(context, flags, device);
}

Result own::cuCtxCreate_v4(Word* context, const ContextParameters* parameters, unsigned flags, int device) {
    if (parameters == nullptr) {
        return cuCtxCreate_v2(context, flags, device);
    }
    if (parameters->graphics != nullptr) {
        refuse("a context inside a graphics context", partitions_reason);
    }
    return cuCtxCreate_v3(context, parameters->affinities, parameters->affinity_count, flags, device);
}

Result own::cuCtxDestroy_v2(Word context) {
    check(remote(Call::cuCtxDestroy_v2, context));
    if (context == current_context()) {
        pop_context();
    }
    forget_context(context);
    return cuda::success;
}

Result own::cuCtxPushCurrent_v2(Word context) {
    check(context != 0 ? cuda::success : cuda::invalid_value);
    if (current_context() != 0) {
        context_stack().push_back(current_context());
    }
    this_thread.context = context;
    return cuda::success;
}

Result own::cuCtxPopCurrent_v2(Word* context) {
    check(current_context() != 0 ? cuda::success : cuda::invalid_context);
    store_if_wanted(context, current_context());
    pop_context();
    return cuda::success;
}

Result own::cuCtxSetCurrent(Word context) {
    if (context == 0) {
        pop_context();
    } else {
        this_thread.context = context;
    }
    return cuda::success;
}

Result own::cuCtxGetCurrent(Word* context) {
    required(context) = current_context();
    return cuda::success;
}

Result own::cuCtxGetDevice_v2(int* device, Word context) {
    const ContextScope scope(context != 0 ? context : current_context());
    return remote(Call::cuCtxGetDevice, device);
}

Result own::cuCtxSynchronize_v2(Word context) {
    const ContextScope scope(context != 0 ? context : current_context());
    return remote(Call::cuCtxSynchronize);
}

Result own::cuStreamGetCtx_v2(Word stream, Word* context, Word* green_context) {
    store_if_wanted(green_context, Word{0});
    return remote(Call::cuStreamGetCtx, stream, context);
}

} // namespace gpuvm::guestlib::driver
