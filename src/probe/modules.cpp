#include "probe/modules.hpp"

#include "gpuvm/base/embedded.hpp"

namespace gpuvm::probe::modules {

GPUVM_EMBED(vector_add, GPUVM_PTX_FOLDER "/vector_add.ptx")
GPUVM_EMBED(transfer, GPUVM_PTX_FOLDER "/transfer.ptx")
GPUVM_EMBED(memory, GPUVM_PTX_FOLDER "/memory.ptx")
GPUVM_EMBED(compute, GPUVM_PTX_FOLDER "/compute.ptx")
GPUVM_EMBED(int8, GPUVM_PTX_FOLDER "/int8.ptx")
GPUVM_EMBED(tensor_volta, GPUVM_PTX_FOLDER "/tensor_volta.ptx")
GPUVM_EMBED(tensor_xavier, GPUVM_PTX_FOLDER "/tensor_xavier.ptx")
GPUVM_EMBED(tensor_ampere, GPUVM_PTX_FOLDER "/tensor_ampere.ptx")
GPUVM_EMBED(concurrency, GPUVM_PTX_FOLDER "/concurrency.ptx")
GPUVM_EMBED(multi_gpu, GPUVM_PTX_FOLDER "/multi_gpu.ptx")

} // namespace gpuvm::probe::modules
