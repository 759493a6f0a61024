#include "device.cuh"

namespace gpuvm::kernels {

/// Runs as one thread, which waits until `expected` such kernels have begun, or until one of them has waited
/// `timeout_cycles`. No kernel ends before that, so all that have arrived by then are running at the same time.
extern "C" __global__ void meet(Rendezvous* rendezvous, Index expected, Index timeout_cycles) {
    const Index start = cycles();
    atomic_add(&rendezvous->arrived, 1);
    Index present = 0;
    do {
        present = atomic_read(&rendezvous->arrived);
    } while (present < expected && atomic_read(&rendezvous->left) == 0 && cycles() - start < timeout_cycles);
    if (atomic_add(&rendezvous->left, 1) == 0) {
        rendezvous->at_once = present;
    }
}

} // namespace gpuvm::kernels
