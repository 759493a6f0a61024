// The driver API's modules, libraries and launches.

#include "gpu.hpp"
#include "kernels.hpp"

#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

namespace standin {

struct Module;

/// What a CUfunction or a library's CUkernel points to. A launch takes both, and each other call takes only one.
struct Function {
    const Kernel* kernel;
    Module* module;
    bool is_of_library;
    int most_dynamic_shared_bytes = 48 << 10;
};

/// CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES is the only attribute that a function has here.
constexpr int dynamic_shared_attribute = 8;
constexpr int shared_bytes_per_multiprocessor = 96 << 10;

/// A module or a library.
struct Module {
    std::string ptx;
    std::map<std::pair<std::string, bool>, Function> functions = {};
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

void take_local_memory(Gpu& gpu, const Kernel& kernel, const Launch& launch) {
    const int needed = kernel.name == "use_local_memory" ? *static_cast<int*>(launch.arguments[0])
                                                         : fault_number("local-memory", gpu.number).value_or(0);
    if (mebibytes(needed) > gpu.local_bytes) {
        gpu.local_bytes = mebibytes(needed);
        gpu.publish_use();
    }
}

Result launch_on(Gpu& gpu, const Kernel& kernel, Launch launch, Stream* stream) {
    bool crosses_link = false;
    launch.translate = [&](void* argument) -> void* {
        char* pointer = static_cast<char*>(argument);
        if (const auto mapped = driver().mappings.find(pointer); mapped != driver().mappings.end()) {
            return mapped->second.data();
        }
        if (driver().pinned_room_at(pointer) != 0) {
            return pointer;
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
    take_local_memory(gpu, kernel, launch);
    if (launch.kernel_faults.serial) {
        gpu.drain();
    }
    if (driver().sticky_error == success && !gpu.has("idle-kernels")) {
        gpu.enqueue(stream, work, seconds_of(gpu, kernel, launch, crosses_link));
    }
    return success; // A kernel's error shows in a later call.
}

Result load(Module** module, const char* ptx, int gpu) {
    constexpr std::string_view mark = ".target sm_";
    const char* target = std::strstr(ptx, mark.data());
    if (target == nullptr || has_fault("old-ptx", gpu)) {
        return target == nullptr ? invalid_ptx : ptx_too_new;
    }
    if (std::strtol(target + mark.size(), nullptr, 10) > number("STANDIN_CAPABILITY", 61)) {
        return no_binary_for_gpu;
    }
    *module = new Module{ptx};
    return success;
}

Result find_function(const Function** function, Module& module, const std::string& name, bool is_of_library) {
    const Kernel* kernel = find_kernel(name);
    if (kernel == nullptr || module.ptx.find(".entry " + name + "(") == std::string::npos) {
        return not_found;
    }
    *function =
        &module.functions.try_emplace({name, is_of_library}, Function{kernel, &module, is_of_library}).first->second;
    return success;
}

Result describe_parameter(const Kernel& kernel, std::size_t index, std::size_t* offset, std::size_t* bytes) {
    if (index >= kernel.parameters.size()) {
        return invalid_value;
    }
    *offset = kernel.parameters[index].offset;
    if (bytes != nullptr) {
        *bytes = kernel.parameters[index].bytes;
    }
    return success;
}

/// Returns the address of each parameter in the buffer that a launch's `extra` names, or none if that is too short.
std::vector<void*> unpack(const Kernel& kernel, void** extra) {
    constexpr std::uintptr_t buffer_key = 1;
    char* buffer = nullptr;
    std::size_t bytes = 0;
    for (; *extra != nullptr; extra += 2) {
        if (reinterpret_cast<std::uintptr_t>(extra[0]) == buffer_key) {
            buffer = static_cast<char*>(extra[1]);
        } else {
            bytes = *static_cast<std::size_t*>(extra[1]);
        }
    }
    std::vector<void*> arguments;
    for (const Parameter& parameter : kernel.parameters) {
        if (buffer == nullptr || parameter.offset + parameter.bytes > bytes) {
            return {};
        }
        arguments.push_back(buffer + parameter.offset);
    }
    return arguments;
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuModuleLoadData(Module** module, const char* ptx) {
    return in_context([&](Gpu& gpu) { return load(module, ptx, gpu.number); });
}

int cuModuleLoadDataEx(Module** module, const char* ptx, unsigned /*count*/, int* /*options*/, void** /*values*/) {
    return cuModuleLoadData(module, ptx);
}

int cuModuleUnload(Module* module) {
    delete module;
    return success;
}

int cuModuleGetFunction(const Function** function, Module* module, const char* name) {
    return locked([&] { return find_function(function, *module, name, false); });
}

/// A library needs no context.
int cuLibraryLoadData(Module** library, const char* ptx, int* /*jit_options*/, void** /*jit_values*/,
                      unsigned /*jit_count*/, int* /*options*/, void** /*values*/, unsigned /*count*/) {
    return locked([&] { return load(library, ptx, 0); });
}

int cuLibraryUnload(Module* library) {
    return cuModuleUnload(library);
}

int cuLibraryGetKernel(const Function** kernel, Module* library, const char* name) {
    return locked([&] { return find_function(kernel, *library, name, true); });
}

int cuKernelGetFunction(const Function** function, const Function* kernel) {
    return in_context([&](Gpu& /*gpu*/) {
        return kernel->is_of_library ? find_function(function, *kernel->module, kernel->kernel->name, false)
                                     : invalid_handle;
    });
}

int cuFuncGetParamInfo(const Function* function, std::size_t index, std::size_t* offset, std::size_t* bytes) {
    return function->is_of_library ? invalid_handle : describe_parameter(*function->kernel, index, offset, bytes);
}

int cuKernelGetParamInfo(const Function* kernel, std::size_t index, std::size_t* offset, std::size_t* bytes) {
    return kernel->is_of_library ? describe_parameter(*kernel->kernel, index, offset, bytes) : invalid_handle;
}

int cuFuncGetAttribute(int* value, int attribute, const Function* function) {
    if (attribute != dynamic_shared_attribute) {
        return invalid_value;
    }
    *value = function->most_dynamic_shared_bytes;
    return success;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    if (attribute != dynamic_shared_attribute || value < 0 || value > shared_bytes_per_multiprocessor) {
        return invalid_value;
    }
    function->most_dynamic_shared_bytes = value;
    return success;
}

int cuFuncSetCacheConfig(Function* /*function*/, int /*preference*/) {
    return success;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const Function* function, int threads,
                                                         std::size_t shared_bytes, unsigned /*flags*/) {
    if (threads <= 0) {
        return invalid_value;
    }
    *blocks = std::cmp_greater(shared_bytes, function->most_dynamic_shared_bytes)
                  ? 0
                  : std::min(2048 / threads, shared_bytes_per_multiprocessor / static_cast<int>(shared_bytes + 1));
    return success;
}

int cuLaunchKernel(const Function* function, unsigned blocks, unsigned /*y*/, unsigned /*z*/, unsigned threads,
                   unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, Stream* stream, void** arguments,
                   void** extra) {
    if (function == nullptr) {
        return invalid_handle;
    }
    std::vector<void*> unpacked = extra != nullptr ? unpack(*function->kernel, extra) : std::vector<void*>();
    if (blocks == 0 || threads == 0 || threads > 1024 || (arguments != nullptr) == !unpacked.empty()) {
        return invalid_value;
    }
    const Launch launch{blocks, threads, arguments != nullptr ? arguments : unpacked.data()};
    return in_context([&](Gpu& gpu) { return launch_on(gpu, *function->kernel, launch, stream); });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
