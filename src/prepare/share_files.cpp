#include "prepare/share_files.hpp"

#include "gpuvm/base/embedded.hpp"

namespace gpuvm {

GPUVM_EMBED(share_files_script, GPUVM_SHARE_FILES)

} // namespace gpuvm
