// The driver API's modules, launches, streams and events.

#include "gpu.hpp"
#include "kernels.hpp"

#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>
#include <utility>

namespace standin {

struct Event {
    Gpu* gpu;
    double time = 0;
    std::shared_future<void> reached = {};
};

namespace {

/// Wraps the work of a vector_add launch in the faults that are switched on.
std::function<void()> inject_addition_faults(std::function<void()> work, const Gpu& gpu, float* sums) {
    static bool first_launch = true;
    if (gpu.has("wrong-sum") || (std::exchange(first_launch, false) && gpu.has("flaky-sum"))) {
        float* middle = sums + gpu.memory.room_at(reinterpret_cast<char*>(sums)) / sizeof(float) / 2;
        return [work = std::move(work), middle] {
            work();
            *middle += 1;
        };
    }
    if (gpu.has("falls-off")) {
        (void)symlink("fallen", fell_off_marker_path().c_str());
    }
    if (gpu.has("launch-error") || gpu.has("falls-off")) {
        driver().sticky_error = launch_failed;
    }
    if (gpu.has("idle-add")) {
        return [] {};
    }
    if (gpu.has("crash")) {
        return [] { (void)std::raise(SIGSEGV); };
    }
    if (gpu.has("hang")) {
        return [] { pause(); };
    }
    if (gpu.has("kill-parent")) {
        return [] { kill(getppid(), SIGKILL); };
    }
    return work;
}

double seconds_of(const Gpu& gpu, const Kernel& kernel, const Launch& launch, bool crosses_link) {
    const Cost cost = kernel.cost(launch);
    const double own_rate = memory_rate * achieved_share / (gpu.has("slow") ? 4 : 1);
    return cost.bytes / (crosses_link ? 2 * peer_rate : own_rate) + cost.seconds / (gpu.has("slow-compute") ? 0.7 : 1);
}

Result launch_on(Gpu& gpu, const Kernel& kernel, Launch launch, Stream* stream) {
    bool crosses_link = false;
    launch.translate = [&](void* argument) -> void* {
        char* pointer = static_cast<char*>(argument);
        if (const auto mapped = driver().mappings.find(pointer); mapped != driver().mappings.end()) {
            return mapped->second.data();
        }
        Gpu* owner = driver().owner_of(pointer);
        if (owner != &gpu && !gpu.peers.contains(owner)) {
            driver().sticky_error = illegal_address;
            return nullptr;
        }
        crosses_link = crosses_link || owner != &gpu;
        return owner != &gpu && owner->has("lost-store") ? owner->memory.lost_write_target(pointer) : pointer;
    };
    launch.kernel_faults = {gpu.has("bad-sm"), gpu.has("bad-tensor"), gpu.has("idle-sm"), gpu.has("serial")};
    std::function<void()> work = kernel.prepare(launch);
    if (kernel.name == "vector_add") {
        work = inject_addition_faults(work, gpu, *static_cast<float**>(launch.arguments[2]));
    }
    if (gpu.has("dead")) {
        work = [] { pause(); };
    }
    if (launch.kernel_faults.serial) {
        gpu.drain();
    }
    if (driver().sticky_error == success && !gpu.has("idle-kernels")) {
        gpu.enqueue(stream, work, seconds_of(gpu, kernel, launch, crosses_link));
    }
    return success; // A kernel's error shows in a later call.
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuModuleLoadData(std::string** module, const char* ptx) {
    return in_context([&](Gpu& gpu) {
        constexpr std::string_view mark = ".target sm_";
        const char* target = std::strstr(ptx, mark.data());
        if (target == nullptr || gpu.has("old-ptx")) {
            return target == nullptr ? invalid_ptx : ptx_too_new;
        }
        if (std::strtol(target + mark.size(), nullptr, 10) > number("STANDIN_CAPABILITY", 61)) {
            return no_binary_for_gpu;
        }
        *module = new std::string(ptx);
        return success;
    });
}

int cuModuleUnload(std::string* module) {
    delete module;
    return success;
}

int cuModuleGetFunction(const Kernel** function, const std::string* module, const char* name) {
    *function = find_kernel(name);
    const bool in_module = module->find(".entry " + std::string(name) + "(") != std::string::npos;
    return in_module && *function != nullptr ? success : not_found;
}

int cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned /*y*/, unsigned /*z*/, unsigned threads,
                   unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, Stream* stream, void** arguments,
                   void** /*extra*/) {
    if (blocks == 0 || threads == 0 || threads > 1024) {
        return invalid_value;
    }
    return in_context([&](Gpu& gpu) { return launch_on(gpu, *kernel, {blocks, threads, arguments}, stream); });
}

int cuStreamCreateWithPriority(Stream** stream, unsigned /*flags*/, int /*priority*/) {
    return in_context([&](Gpu& gpu) {
        *stream = &gpu.streams.emplace_back();
        return success;
    });
}

int cuStreamDestroy_v2(Stream* /*stream*/) {
    return success;
}

int cuStreamWaitEvent(Stream* stream, const Event* event, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) {
        gpu.stream_or_default(stream).delay_until(event->time);
        gpu.enqueue(
            stream, [reached = event->reached] { reached.wait(); }, 0);
        return success;
    });
}

int cuEventCreate(Event** event, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) {
        *event = new Event{&gpu};
        return success;
    });
}

int cuEventDestroy_v2(Event* event) {
    delete event;
    return success;
}

int cuEventRecord(Event* event, Stream* stream) {
    return in_context([&](Gpu& gpu) {
        const auto promise = std::make_shared<std::promise<void>>();
        event->time = gpu.stream_or_default(stream).clock();
        event->reached = promise->get_future();
        gpu.enqueue(
            stream, [promise] { promise->set_value(); }, 0);
        return event->gpu == &gpu ? success : invalid_context;
    });
}

int cuEventSynchronize(const Event* event) {
    event->reached.wait();
    Stream::advance_caller(event->time);
    return driver().sticky_error;
}

int cuEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
    *milliseconds = static_cast<float>((end->time - start->time) * 1e3);
    return start->gpu == end->gpu ? driver().sticky_error : invalid_context;
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
