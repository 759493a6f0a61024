// Replaces gpuvm's run_program in the fuzz targets, so that no input can start a program.

#include "gpuvm/base/process/process.hpp"

#include <cstdlib>

namespace gpuvm {

ProgramResult run_program(const Program& /*program*/, Duration /*limit*/) {
    std::abort();
}

} // namespace gpuvm
