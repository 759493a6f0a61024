// interleavings PTX-FOLDER SEED STEPS [unmapped]
//
// Makes a random sequence of CUDA driver calls from several threads on several streams, and prints digests of all that
// it reads. The sequence has no race, so the output depends only on the seed, with any correct libcuda.so.1.
// PTX-FOLDER has transfer.ptx and multi_gpu.ptx, as build/kernels does. The program needs 48 MiB of pinned memory, and
// as much device memory besides its context and its pool's spare memory. With `unmapped`, no kernel uses
// pinned memory.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <deque>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>
#include <vector>

namespace {

using Word = std::uint64_t;

constexpr Word kibibyte = 1024;
constexpr Word mebibyte = 1024 * kibibyte;
/// A buffer is larger than all that a share stages at a time.
constexpr Word buffer_bytes = 5 * mebibyte + 512 * kibibyte;
constexpr Word device_buffers = 6;
constexpr Word all_buffers = 9;
constexpr Word thread_count = 4;
constexpr int not_ready = 600;

/// The first two are CUDA's default streams, the next two wait for the legacy one, and the others do not.
enum StreamNumber : Word { legacy, per_thread, first_non_blocking = 4, stream_count = 6 };

template <typename... Args>
int attempt(const char* name, Args... args) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    return function != nullptr ? reinterpret_cast<int (*)(Args...)>(function)(args...) : -1;
}

void require_success(const char* name, int result) {
    if (result != 0) {
        (void)std::fprintf(stderr, "interleavings: %s gave %d\n", name, result);
        _exit(1);
    }
}

template <typename... Args>
void cu(const char* name, Args... args) {
    require_success(name, attempt(name, args...));
}

void poll(const char* name, Word handle) {
    int result = 0;
    while ((result = attempt(name, handle)) == not_ready) {
        usleep(100);
    }
    require_success(name, result);
}

char* on_host(Word address) {
    return reinterpret_cast<char*>(address); // NOLINT(performance-no-int-to-ptr)
}

Word mixed(Word sum, Word value) {
    sum = (sum ^ value) * 0x9e3779b97f4a7c15;
    return sum ^ sum >> 29U;
}

Word digest_of(const char* bytes, Word count) {
    Word sum = count;
    for (Word at = 0; at < count; at += sizeof(Word)) {
        Word value = 0;
        at + sizeof value <= count ? std::memcpy(&value, bytes + at, sizeof value)
                                   : std::memcpy(&value, bytes + at, count - at);
        sum = mixed(sum, value);
    }
    return sum;
}

void fill_at_random(char* bytes, Word count, Word seed) {
    for (Word at = 0; at < count; at += sizeof(Word)) {
        const Word value = mixed(seed, at);
        at + sizeof value <= count ? std::memcpy(bytes + at, &value, sizeof value)
                                   : std::memcpy(bytes + at, &value, count - at);
    }
}

class Dice {
public:
    explicit Dice(Word seed) : engine_(seed) {}

    Word any() { return engine_(); }
    Word below(Word limit) { return any() % limit; }
    bool one_in(Word count) { return below(count) == 0; }

    /// Most sizes are small, and many lie at or beside a size at which a share changes its path. None is 0: a
    /// step that queues nothing would not pass on the order that the legacy stream implies.
    Word size() {
        constexpr std::array<Word, 6> borders{1,       64 * kibibyte, 64 * kibibyte, 128 * kibibyte, 512 * kibibyte,
                                              mebibyte};
        if (one_in(4)) {
            const Word border = borders.at(below(borders.size()));
            return std::max<Word>(border + below(3) - 1, 1);
        }
        return 1 + (one_in(16) ? below(buffer_bytes) : below(Word{2} << below(18)));
    }

    /// Most ranges start near a buffer's start, so that they overlap.
    Word offset(Word bytes) { return below(std::min(buffer_bytes - bytes, one_in(8) ? buffer_bytes : 300) + 1); }

private:
    std::mt19937_64 engine_;
};

enum class Action : Word { upload, download, copy, copy_2d, set, fill, add, host_function, touch, renew };

/// How a step waits for the step that used a buffer before it. From `event_sync` on, the CPU waits.
enum class Wait : Word { implied, stream_waits, event_sync, event_query, stream_sync, stream_query, context_sync };

struct Step;

struct Handover {
    const Step* from;
    Wait wait;
    Word event = 0;
};

struct Step {
    Action action = {};
    Word thread = 0;
    Word stream = 0;
    bool is_synchronous = false;
    Word seed = 0;
    /// The second buffer is another than the first, which is on the device if the action uses both.
    std::array<Word, 2> buffers = {};
    std::vector<Handover*> incoming;
    std::vector<Handover*> outgoing;
    std::atomic<bool> has_returned = false;
    Word digest = 0;
    /// The pinned memory that a host function reads and writes.
    Word address = 0;
    Word bytes = 0;
};

bool uses_two_buffers(Action action) {
    return action == Action::copy || action == Action::copy_2d || action == Action::add;
}

class Plan {
public:
    Plan(Word seed, Word count, Word kernel_buffers) : dice_(seed), kernel_buffers_(kernel_buffers) {
        for (Word index = 0; index < count; ++index) {
            add_step();
        }
    }

    std::deque<Step> steps;

private:
    void add_step() {
        Step& step = steps.emplace_back();
        step.action =
            dice_.one_in(60) ? Action::renew : static_cast<Action>(dice_.below(static_cast<Word>(Action::renew)));
        step.thread = dice_.below(thread_count);
        step.stream = dice_.below(stream_count);
        step.is_synchronous = step.stream == legacy && dice_.one_in(2);
        step.seed = dice_.any();
        if (step.action == Action::host_function || step.action == Action::touch) {
            step.buffers[0] = device_buffers + dice_.below(all_buffers - device_buffers);
        } else {
            const Word others = step.action == Action::renew ? all_buffers : device_buffers;
            step.buffers[0] = dice_.below(step.action == Action::fill ? kernel_buffers_ : others);
        }
        const Word second_buffers = step.action == Action::add ? kernel_buffers_ : all_buffers;
        step.buffers[1] = (step.buffers[0] + 1 + dice_.below(second_buffers - 1)) % second_buffers;
        for (Word at = 0; at < (uses_two_buffers(step.action) ? 2U : 1U); ++at) {
            Step*& last = last_users_.at(step.buffers.at(at));
            if (last != nullptr) {
                Handover& handover = handovers_.emplace_back(Handover{last, choose_wait(*last, step)});
                last->outgoing.push_back(&handover);
                step.incoming.push_back(&handover);
            }
            last = &step;
        }
    }

    Wait choose_wait(const Step& from, const Step& to) {
        const bool needs_cpu = to.action == Action::touch || to.action == Action::renew;
        const bool is_same = from.stream == to.stream && (from.stream != per_thread || from.thread == to.thread);
        const bool meets_legacy =
            std::min(from.stream, to.stream) == legacy && std::max(from.stream, to.stream) < first_non_blocking;
        // NVIDIA's driver can read the pinned source of an asynchronous copy before the legacy stream's order allows
        // it.
        const bool may_read_early = to.buffers[1] >= device_buffers &&
                                    (to.action == Action::copy_2d || (to.action == Action::copy && !to.is_synchronous));
        if (!needs_cpu && (is_same || (meets_legacy && !may_read_early))) {
            return Wait::implied;
        }
        if (!needs_cpu && !dice_.one_in(4)) {
            return Wait::stream_waits;
        }
        // No other thread can name a thread's default stream.
        return static_cast<Wait>(static_cast<Word>(Wait::event_sync) + dice_.below(from.stream == per_thread ? 2 : 5));
    }

    Dice dice_;
    /// Kernels use the buffers below this number.
    Word kernel_buffers_;
    std::deque<Handover> handovers_;
    std::array<Step*, all_buffers> last_users_ = {};
};

/// CUDA_MEMCPY2D
struct Copy2d {
    struct Side {
        Word x;
        Word y;
        int type;
        Word host;
        Word device;
        Word array;
        Word pitch;
    };
    Side source;
    Side target;
    Word width;
    Word height;
};

void read_and_write(void* argument) {
    Step& step = *static_cast<Step*>(argument);
    usleep(static_cast<unsigned>(step.seed % 2000)); // A stream that lags shows a missing wait.
    step.digest = digest_of(on_host(step.address), step.bytes);
    fill_at_random(on_host(step.address), step.bytes / 2, step.digest);
}

class Runner {
public:
    explicit Runner(const std::string& folder) {
        cu("cuInit", 0);
        cu("cuDevicePrimaryCtxRetain", &context_, 0);
        cu("cuCtxSetCurrent", context_);
        fill_pattern_ = load(folder + "/transfer.ptx", "fill_pattern");
        add_parts_ = load(folder + "/multi_gpu.ptx", "add_parts");
        streams_[per_thread] = 2;
        for (Word stream = per_thread + 1; stream < stream_count; ++stream) {
            cu("cuStreamCreate", &streams_.at(stream), stream >= first_non_blocking ? 1 : 0);
        }
        for (Word buffer = 0; buffer < all_buffers; ++buffer) {
            allocate(buffer, 0);
        }
        cu("cuCtxSynchronize");
    }

    void run_thread(Plan& plan, Word thread) {
        cu("cuCtxSetCurrent", context_);
        std::vector<char> pageable(buffer_bytes);
        for (Step& step : plan.steps) {
            if (step.thread != thread) {
                continue;
            }
            for (const Handover* handover : step.incoming) {
                take_over(*handover, streams_.at(step.stream));
            }
            act(step, pageable.data());
            for (Handover* handover : step.outgoing) {
                if (handover->wait >= Wait::stream_waits && handover->wait <= Wait::event_query) {
                    cu("cuEventCreate", &handover->event, 0);
                    cu("cuEventRecord", handover->event, streams_.at(step.stream));
                }
            }
            step.has_returned = true;
            step.has_returned.notify_all();
        }
    }

    [[nodiscard]] Word final_digest(Word buffer) const {
        std::vector<char> copy(buffer < device_buffers ? buffer_bytes : 0);
        if (!copy.empty()) {
            cu("cuMemcpyDtoH_v2", copy.data(), addresses_.at(buffer), buffer_bytes);
        }
        return digest_of(copy.empty() ? on_host(addresses_.at(buffer)) : copy.data(), buffer_bytes);
    }

private:
    static Word load(const std::string& path, const char* name) {
        std::stringstream text;
        text << std::ifstream(path).rdbuf();
        Word module = 0;
        Word function = 0;
        cu("cuModuleLoadData", &module, text.str().c_str());
        cu("cuModuleGetFunction", &function, module, name);
        return function;
    }

    static bool is_pooled(Word buffer) { return buffer < 2; }

    void allocate(Word buffer, Word stream) {
        Word& address = addresses_.at(buffer);
        if (buffer >= device_buffers) {
            cu("cuMemHostAlloc", &address, buffer_bytes, 0);
            std::memset(on_host(address), 1, buffer_bytes);
            return;
        }
        is_pooled(buffer) ? cu("cuMemAllocAsync", &address, buffer_bytes, stream)
                          : cu("cuMemAlloc_v2", &address, buffer_bytes);
        cu("cuMemsetD8Async", address, 2, buffer_bytes, stream);
    }

    void take_over(const Handover& handover, Word stream) const {
        handover.from->has_returned.wait(false);
        switch (handover.wait) {
        case Wait::implied:
            return;
        case Wait::stream_waits:
            cu("cuStreamWaitEvent", stream, handover.event, 0);
            break;
        case Wait::event_sync:
            cu("cuEventSynchronize", handover.event);
            break;
        case Wait::event_query:
            poll("cuEventQuery", handover.event);
            break;
        case Wait::stream_sync:
            return cu("cuStreamSynchronize", streams_.at(handover.from->stream));
        case Wait::stream_query:
            return poll("cuStreamQuery", streams_.at(handover.from->stream));
        case Wait::context_sync:
            return cu("cuCtxSynchronize");
        }
        cu("cuEventDestroy_v2", handover.event);
    }

    void act(Step& step, char* pageable) {
        Dice dice(step.seed);
        const Word stream = streams_.at(step.stream);
        const bool is_synchronous = step.is_synchronous;
        const Word bytes = dice.size();
        const Word address = addresses_.at(step.buffers[0]) + dice.offset(bytes);
        char* host = pageable + dice.offset(bytes);
        switch (step.action) {
        case Action::upload:
            fill_at_random(host, bytes, step.seed);
            is_synchronous ? cu("cuMemcpyHtoD_v2", address, host, bytes)
                           : cu("cuMemcpyHtoDAsync_v2", address, host, bytes, stream);
            std::memset(host, 0xee, bytes); // The driver has read a pageable source when the call returns.
            return;
        case Action::download:
            is_synchronous ? cu("cuMemcpyDtoH_v2", host, address, bytes)
                           : cu("cuMemcpyDtoHAsync_v2", host, address, bytes, stream);
            step.digest = digest_of(host, bytes);
            return;
        case Action::copy:
            return copy(step, dice, address, bytes, is_synchronous);
        case Action::copy_2d:
            return copy_2d(step, dice, pageable);
        case Action::set:
            return dice.one_in(2) ? cu("cuMemsetD8Async", address, step.seed & 0xffU, bytes, stream)
                                  : cu("cuMemsetD32Async", address & ~Word{3}, step.seed, (bytes + 3) / 4, stream);
        case Action::fill:
        case Action::add:
            return launch(step, dice);
        case Action::host_function:
        case Action::touch:
            step.address = address;
            step.bytes = bytes;
            return step.action == Action::touch ? read_and_write(&step)
                                                : cu("cuLaunchHostFunc", stream, read_and_write, &step);
        case Action::renew:
            return renew(step.buffers[0], stream);
        }
    }

    void renew(Word buffer, Word stream) {
        if (is_pooled(buffer)) {
            cu("cuMemFreeAsync", addresses_.at(buffer), stream);
        } else {
            cu(buffer < device_buffers ? "cuMemFree_v2" : "cuMemFreeHost", addresses_.at(buffer));
        }
        allocate(buffer, stream);
    }

    void copy(Step& step, Dice& dice, Word address, Word bytes, bool is_synchronous) const {
        const Word stream = streams_.at(step.stream);
        const Word other = addresses_.at(step.buffers[1]) + dice.offset(bytes);
        if (step.buffers[1] < device_buffers) {
            cu("cuMemcpyDtoDAsync_v2", other, address, bytes, stream);
        } else if (dice.one_in(2)) {
            is_synchronous ? cu("cuMemcpyHtoD_v2", address, other, bytes)
                           : cu("cuMemcpyHtoDAsync_v2", address, other, bytes, stream);
        } else if (is_synchronous) {
            cu("cuMemcpyDtoH_v2", other, address, bytes);
            step.digest = digest_of(on_host(other), bytes);
        } else {
            cu("cuMemcpyDtoHAsync_v2", other, address, bytes, stream);
        }
    }

    void copy_2d(Step& step, Dice& dice, char* pageable) const {
        constexpr int host_type = 1;
        constexpr int device_type = 2;
        const bool is_pageable = dice.one_in(2);
        const bool has_host = is_pageable || step.buffers[1] >= device_buffers;
        const Word width = 1 + std::min(dice.size(), mebibyte + 4 * kibibyte);
        // Within the device, CUDA promises only such pitches as cuMemAllocPitch gives.
        const Word device_pitch = (width + 8 + 511) / 512 * 512;
        const Word pitch = has_host ? width + dice.below(2) * 13 : device_pitch;
        const Word height = 1 + dice.below(std::min<Word>(buffer_bytes / (device_pitch + 13) - 2, 200));
        const Word address = is_pageable ? reinterpret_cast<Word>(pageable + 3) : addresses_.at(step.buffers[1]);
        const Word x = dice.below(8);
        const Copy2d::Side own{x, dice.below(2), device_type, 0, addresses_.at(step.buffers[0]), 0, device_pitch};
        const Copy2d::Side other{
            0, dice.below(2), has_host ? host_type : device_type, has_host ? address : 0, has_host ? 0 : address,
            0, pitch};
        const Word extent = is_pageable ? (height + 1) * pitch : 0;
        const bool is_inward = dice.one_in(2);
        const Copy2d copy{is_inward ? other : own, is_inward ? own : other, width, height};
        fill_at_random(pageable + 3, extent, step.seed);
        cu("cuMemcpy2DAsync_v2", &copy, streams_.at(step.stream));
        step.digest = digest_of(pageable + 3, extent); // This also covers the gaps between the rows.
        std::memset(pageable + 3, 0xee, extent);
    }

    void launch(const Step& step, Dice& dice) const {
        Word count = std::min(dice.size(), 256 * kibibyte) / 4;
        Word first = addresses_.at(step.buffers[0]) + dice.offset(4 * count) / 4 * 4;
        auto number = static_cast<unsigned>(step.seed);
        std::array<void*, 4> arguments{&first, &count, &number};
        Word second = 0;
        if (step.action == Action::add) {
            second = addresses_.at(step.buffers[1]) + dice.offset(4 * count) / 4 * 4;
            number = 1;
            arguments = {&first, &second, &count, &number};
        }
        cu("cuLaunchKernel", step.action == Action::add ? add_parts_ : fill_pattern_, 2, 1, 1, 32, 1, 1, 0,
           streams_.at(step.stream), arguments.data(), nullptr);
    }

    Word context_ = 0;
    Word fill_pattern_ = 0;
    Word add_parts_ = 0;
    std::array<Word, stream_count> streams_ = {};
    std::array<Word, all_buffers> addresses_ = {};
};

} // namespace

int main(int count, char** arguments) {
    const bool is_unmapped = count == 5 && std::strcmp(arguments[4], "unmapped") == 0;
    if (count != 4 && !is_unmapped) {
        (void)std::fputs("usage: interleavings PTX-FOLDER SEED STEPS [unmapped]\n", stderr);
        return 2;
    }
    Plan plan(std::stoull(arguments[2]), std::stoull(arguments[3]), is_unmapped ? device_buffers : all_buffers);
    Runner runner(arguments[1]);
    std::vector<std::thread> threads;
    for (Word thread = 0; thread < thread_count; ++thread) {
        threads.emplace_back([&, thread] { runner.run_thread(plan, thread); });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    cu("cuCtxSynchronize");

    constexpr Word steps_in_a_line = 100;
    Word sum = 0;
    for (Word done = 1; done <= plan.steps.size(); ++done) {
        sum = mixed(sum, plan.steps[done - 1].digest);
        if (done % steps_in_a_line == 0 || done == plan.steps.size()) {
            std::printf("step %" PRIu64 ": %016" PRIx64 "\n", done, sum);
        }
    }
    for (Word buffer = 0; buffer < all_buffers; ++buffer) {
        std::printf("buffer %" PRIu64 ": %016" PRIx64 "\n", buffer, runner.final_digest(buffer));
    }
}
