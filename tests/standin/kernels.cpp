#include "runtime.hpp"
#include "test_kernels.hpp"

// The kernels are included after runtime.hpp, which they need.
#include "kernels/compute.cu"
#include "kernels/concurrency.cu"
#include "kernels/int8.cu"
#include "kernels/memory.cu"
#include "kernels/multi_gpu.cu"
#include "kernels/tensor_ampere.cu"
#include "kernels/tensor_volta.cu"
#include "kernels/tensor_xavier.cu"
#include "kernels/transfer.cu"
#include "kernels/vector_add.cu"

#include <algorithm>
#include <tuple>
#include <vector>

namespace standin {
namespace {

using namespace gpuvm::kernels;
using CostModel = std::function<Cost(const Launch&)>;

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

void run_grid(unsigned blocks, unsigned threads, KernelFaults launch_faults, const std::function<void()>& thread) {
    kernel_faults = launch_faults;
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
            thread();
        }
    }
}

template <typename... Args>
Kernel kernel(const char* name, void (*function)(Args...), const CostModel& cost) {
    const auto prepare = [function](const Launch& launch) {
        const auto arguments = read_arguments<Args...>(launch, std::index_sequence_for<Args...>());
        return [=, blocks = launch.blocks, threads = launch.threads, launch_faults = launch.kernel_faults] {
            run_grid(blocks, threads, launch_faults, [&] { std::apply(function, arguments); });
        };
    };
    std::vector<Parameter> parameters;
    std::size_t end = 0;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some parameters are pointers
    for (const auto& [bytes, alignment] : {std::pair(sizeof(Args), alignof(Args))...}) {
        parameters.push_back({(end + alignment - 1) / alignment * alignment, bytes});
        end = parameters.back().offset + bytes;
    }
    return {name, prepare, cost, parameters};
}

/// Returns the cost model of a kernel that moves `bytes` for each element. `count` is the index of the argument that
/// has the number of elements.
CostModel bytes_per_element(double bytes, std::size_t count) {
    return [=](const Launch& launch) { return Cost{bytes * static_cast<double>(argument<Index>(launch, count))}; };
}

Cost no_cost(const Launch& /*launch*/) {
    return {};
}

CostModel memory_passes(double times) {
    return [=](const Launch& launch) { return Cost{times * launch.blocks * cells_per_block * sizeof(Cell)}; };
}

/// Returns the cost model of a kernel that takes `seconds` for each step of each block.
CostModel seconds_per_step(double seconds) {
    return [=](const Launch& launch) {
        return Cost{0, seconds * launch.blocks * static_cast<double>(argument<Index>(launch, 4))};
    };
}

} // namespace

const Kernel* find_kernel(const std::string& name) {
#define KERNEL(function, cost) kernel(#function, function, cost)
    static const std::vector<Kernel> all{
        KERNEL(fill_addends, bytes_per_element(4, 1)),
        KERNEL(vector_add, bytes_per_element(48, 3)),
        KERNEL(add_in_place, bytes_per_element(12, 2)),
        KERNEL(check_sums, bytes_per_element(4, 1)),
        KERNEL(fill_pattern, bytes_per_element(4, 1)),
        KERNEL(store_to_peer, bytes_per_element(32, 2)),
        KERNEL(chase_in_peer, bytes_per_element(4000, 2)),
        KERNEL(check_pattern, bytes_per_element(4, 1)),
        KERNEL(write_cells, memory_passes(1)),
        KERNEL(check_cells, memory_passes(1)),
        KERNEL(invert_cells, memory_passes(2)),
        KERNEL(run_fp32, seconds_per_step(0.2e-3)),
        KERNEL(run_fp64, seconds_per_step(0.4e-3)),
        KERNEL(run_int8, seconds_per_step(0.4e-3)),
        KERNEL(run_tensor_fp16, seconds_per_step(0.2e-3)),
        KERNEL(run_tensor_bf16, seconds_per_step(0.4e-3)),
        KERNEL(run_tensor_tf32, seconds_per_step(0.4e-3)),
        KERNEL(run_tensor_int8, seconds_per_step(0.4e-3)),
        KERNEL(check_slots, bytes_per_element(4, 4)),
        KERNEL(meet, bytes_per_element(1, 1)),
        KERNEL(add_parts, bytes_per_element(12, 2)),
        KERNEL(check_reduced, bytes_per_element(4, 1)),
        KERNEL(count_hits, bytes_per_element(8, 1)),
        KERNEL(prepare_state, bytes_per_element(8, 1)),
        KERNEL(gates_within, bytes_per_element(16, 1)),
        KERNEL(gates_across, bytes_per_element(24, 1)),
        KERNEL(check_state, bytes_per_element(8, 1)),
        KERNEL(print_number, no_cost),
        KERNEL(wait_for_word, no_cost),
        KERNEL(use_local_memory, no_cost),
        KERNEL(count_slowly, no_cost),
    };
#undef KERNEL
    const auto found = std::find_if(all.begin(), all.end(), [&](const Kernel& one) { return one.name == name; });
    return found != all.end() ? &*found : nullptr;
}

} // namespace standin
