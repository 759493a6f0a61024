// In place of base/process.cpp, so that no input can start a program.

#include "gpuvm/base/process.hpp"

#include <cstdlib>

namespace gpuvm {

Completed run_program(const Program& /*program*/, Duration /*limit*/) {
    std::abort();
}

} // namespace gpuvm
