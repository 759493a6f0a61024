#include "tensor.cuh"

// The BF16 and TF32 tensor-core kernels, which need capability 8.0.
namespace gpuvm::kernels {

extern "C" __global__ void run_tensor_bf16(const Word* inputs, Word* results, Word* sm_of_slot, Slots slots,
                                           Index steps) {
    multiply_tiles<Format::bf16>(inputs, claim_slot(results, sm_of_slot, slots), steps);
}

extern "C" __global__ void run_tensor_tf32(const Word* inputs, Word* results, Word* sm_of_slot, Slots slots,
                                           Index steps) {
    multiply_tiles<Format::tf32>(inputs, claim_slot(results, sm_of_slot, slots), steps);
}

} // namespace gpuvm::kernels
