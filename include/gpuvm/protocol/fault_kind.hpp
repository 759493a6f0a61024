#pragma once

namespace gpuvm::protocol {

/// The ways in which the probe can find that CUDA's start or a check has failed. `diagnose_fault` gives each kind its
/// finding code.
enum class FaultKind {
    /// libcuda.so.1 is not installed.
    no_library,
    /// libcuda.so.1 lacks a function that the probe calls.
    old_library,
    cuda_error,
    crashed,
    timed_out,
    gpu_lost,
    wrong_result,
    memory_corrupt,
    sm_faulty,
    transfer_corrupt,
    p2p_corrupt,
    /// Kernels on different streams did not run at the same time.
    no_overlap,
    /// The GPU admitted or refused a second process against its compute mode.
    sharing_failed,
};

} // namespace gpuvm::protocol
