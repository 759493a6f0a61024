#include "tensor.cuh"

// The FP16 tensor-core kernel, which needs capability 7.0.
namespace gpuvm::kernels {

extern "C" __global__ void run_tensor_fp16(const Word* inputs, Word* results, Word* sm_of_slot, Slots slots,
                                           Index steps) {
    multiply_tiles<Format::fp16>(inputs, claim_slot(results, sm_of_slot, slots), steps);
}

} // namespace gpuvm::kernels
