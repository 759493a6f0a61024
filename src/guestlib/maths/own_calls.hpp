#pragma once

#include "guestlib/maths/request.hpp"

/// The calls of the maths libraries that the guest answers itself, or prepares. Each returns the library's status.
namespace gpuvm::guestlib::maths::own {

/// The call as the program has made it.
struct Made {
    const Signature& signature;
    unsigned major;
    const Word* arguments;
};

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
Result cublasSetVector(const Made& call);
Result cublasGetVector(const Made& call);
Result cublasSetVectorAsync(const Made& call);
Result cublasGetVectorAsync(const Made& call);
Result cublasSetMatrix(const Made& call);
Result cublasGetMatrix(const Made& call);
Result cublasSetMatrixAsync(const Made& call);
Result cublasGetMatrixAsync(const Made& call);
Result cudnnBackendGetAttribute(const Made& call);
Result cudnnCTCLoss(const Made& call);
Result cudnnGetCTCLossWorkspaceSize(const Made& call);
Result cudnnGetLastErrorString(const Made& call);
// NOLINTEND(readability-identifier-naming)

} // namespace gpuvm::guestlib::maths::own
