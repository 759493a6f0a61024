#include "kernels.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <vector>

// What kernels/device.cuh would declare. A GPU's threads run one after another on that GPU's own CPU thread.
#define GPUVM_KERNEL_RUNTIME
#define __global__ // NOLINT(bugprone-reserved-identifier)
#define __device__ // NOLINT(bugprone-reserved-identifier)

namespace {

struct Dimension {
    unsigned x;
};

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
thread_local Dimension gridDim, blockDim, blockIdx, threadIdx;

void atomicAdd(unsigned long long* target, unsigned long long value) {
    *target += value;
}

void atomicMin(unsigned long long* target, unsigned long long value) {
    *target = std::min(*target, value);
}
// NOLINTEND(readability-identifier-naming)

} // namespace

#include "kernels/p2p.cu"
#include "kernels/vector_add.cu"

namespace standin {
namespace {

template <typename T>
T argument(const Launch& launch, std::size_t index) {
    if constexpr (std::is_pointer_v<T>) {
        return static_cast<T>(launch.translate(*static_cast<void**>(launch.arguments[index])));
    } else {
        return *static_cast<T*>(launch.arguments[index]);
    }
}

template <typename... Args, std::size_t... Indexes>
std::tuple<Args...> read_arguments(const Launch& launch, std::index_sequence<Indexes...> /*indexes*/) {
    return {argument<Args>(launch, Indexes)...};
}

template <typename... Args>
Kernel kernel(const char* name, void (*function)(Args...)) {
    return {name, [function](const Launch& launch) {
                const auto arguments = read_arguments<Args...>(launch, std::index_sequence_for<Args...>());
                return [function, arguments, blocks = launch.blocks, threads = launch.threads] {
                    gridDim.x = blocks;
                    blockDim.x = threads;
                    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
                        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
                            std::apply(function, arguments);
                        }
                    }
                };
            }};
}

} // namespace

const Kernel* find_kernel(const std::string& name) {
    using namespace gpuvm::kernels;
    static const std::vector<Kernel> all{
        kernel("fill_addends", fill_addends),   kernel("vector_add", vector_add),
        kernel("check_sums", check_sums),       kernel("fill_pattern", fill_pattern),
        kernel("store_to_peer", store_to_peer), kernel("check_pattern", check_pattern),
    };
    const auto found = std::find_if(all.begin(), all.end(), [&](const Kernel& one) { return one.name == name; });
    return found != all.end() ? &*found : nullptr;
}

} // namespace standin
