#include "compute.cuh"

// The int8 kernel of `compute`. It is a module of its own because it needs capability 6.1.
namespace gpuvm::kernels {

extern "C" __global__ void run_int8(const Word* inputs, Word* results, Word* sm_of_slot, Slots slots, Index steps) {
    run_chains<Word>(inputs, claim_slot(results, sm_of_slot, slots), steps, [](Word* values) {
        int8_round(values, [](Word left, Word right, Word sum) { return dp4a(left, right, sum); });
    });
}

} // namespace gpuvm::kernels
