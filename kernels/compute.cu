#include "compute.cuh"

// The FP32 and FP64 kernels of `compute` and `burn`, and the kernel that checks all arithmetic results.
namespace gpuvm::kernels {

extern "C" __global__ void run_fp32(const Word* inputs, Word* results, Word* sm_of_slot, Slots slots, Index steps) {
    run_chains<float>(inputs, claim_slot(results, sm_of_slot, slots), steps, [](float* values) {
        for (unsigned chain = 0; chain < chains; ++chain) {
            values[chain] = fused(values[chain], values[chain], chaos_float);
        }
    });
}

extern "C" __global__ void run_fp64(const Word* inputs, Word* results, Word* sm_of_slot, Slots slots, Index steps) {
    run_chains<double>(inputs, claim_slot(results, sm_of_slot, slots), steps, [](double* values) {
        for (unsigned chain = 0; chain < chains; ++chain) {
            values[chain] = fused(values[chain], values[chain], chaos_double);
        }
    });
}

/// Compares every warp's results with `expected`, and marks each SM that wrote a wrong word.
extern "C" __global__ void check_slots(const Word* results, const Word* sm_of_slot, const Word* expected, Slots slots,
                                       Index count, SmTally* sms) {
    const Index words_per_slot = Index{slots.words_per_warp} * compute_warps;
    tally_all(count, &sms->tally, [=](Index index) {
        const bool is_right = results[index] == expected[index & (slots.words_per_warp - 1)];
        if (!is_right || (index & (words_per_slot - 1)) == 0) {
            const Word sm = sm_of_slot[index / words_per_slot] % max_sm_numbers;
            sms->ran[sm] = 1;
            if (!is_right) {
                sms->failed[sm] = 1;
            }
        }
        return is_right;
    });
}

} // namespace gpuvm::kernels
