#include "tensor.cuh"

// The int8 tensor-core kernel, which needs capability 7.2.
namespace gpuvm::kernels {

extern "C" __global__ void run_tensor_int8(const Word* inputs, Word* results, Word* sm_of_slot, Slots slots,
                                           Index steps) {
    multiply_tiles<Format::int8>(inputs, claim_slot(results, sm_of_slot, slots), steps);
}

} // namespace gpuvm::kernels
