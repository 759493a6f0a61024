#include "runtime.hpp"

// After the runtime that they need.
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

void run_grid(unsigned blocks, unsigned threads, Flaws its_flaws, const std::function<void()>& thread) {
    flaws = its_flaws;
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
        return [=, blocks = launch.blocks, threads = launch.threads, its_flaws = launch.flaws] {
            run_grid(blocks, threads, its_flaws, [&] { std::apply(function, arguments); });
        };
    };
    return {name, prepare, cost};
}

/// That many bytes for each element of the count that is this argument.
CostModel moves(double bytes, std::size_t count) {
    return [=](const Launch& launch) { return Cost{bytes * static_cast<double>(argument<Index>(launch, count))}; };
}

CostModel sweeps(double times) {
    return [=](const Launch& launch) { return Cost{times * launch.blocks * cells_per_block * sizeof(Cell)}; };
}

/// That long for each step of each block.
CostModel computes(double seconds) {
    return [=](const Launch& launch) {
        return Cost{0, seconds * launch.blocks * static_cast<double>(argument<Index>(launch, 4))};
    };
}

} // namespace

const Kernel* find_kernel(const std::string& name) {
#define KERNEL(function, cost) kernel(#function, function, cost)
    static const std::vector<Kernel> all{
        KERNEL(fill_addends, moves(4, 1)),
        KERNEL(vector_add, moves(48, 3)),
        KERNEL(add_in_place, moves(12, 2)),
        KERNEL(check_sums, moves(4, 1)),
        KERNEL(fill_pattern, moves(4, 1)),
        KERNEL(store_to_peer, moves(32, 2)),
        KERNEL(chase_in_peer, moves(4000, 2)),
        KERNEL(check_pattern, moves(4, 1)),
        KERNEL(write_cells, sweeps(1)),
        KERNEL(check_cells, sweeps(1)),
        KERNEL(invert_cells, sweeps(2)),
        KERNEL(run_fp32, computes(0.2e-3)),
        KERNEL(run_fp64, computes(0.4e-3)),
        KERNEL(run_int8, computes(0.4e-3)),
        KERNEL(run_tensor_fp16, computes(0.2e-3)),
        KERNEL(run_tensor_bf16, computes(0.4e-3)),
        KERNEL(run_tensor_tf32, computes(0.4e-3)),
        KERNEL(run_tensor_int8, computes(0.4e-3)),
        KERNEL(check_slots, moves(4, 4)),
        KERNEL(meet, moves(1, 1)),
        KERNEL(add_parts, moves(12, 2)),
        KERNEL(check_reduced, moves(4, 1)),
        KERNEL(count_hits, moves(8, 1)),
        KERNEL(prepare_state, moves(8, 1)),
        KERNEL(gates_within, moves(16, 1)),
        KERNEL(gates_across, moves(24, 1)),
        KERNEL(check_state, moves(8, 1)),
    };
#undef KERNEL
    const auto found = std::find_if(all.begin(), all.end(), [&](const Kernel& one) { return one.name == name; });
    return found != all.end() ? &*found : nullptr;
}

} // namespace standin
