// The baseline for verify's start-up time: a program that only creates a CUDA context, and prints the seconds it took.

#include "gpuvm/base/library.hpp"

#include <chrono>
#include <cstdio>

int main() {
    const auto start = std::chrono::steady_clock::now();
    const gpuvm::Library driver("libcuda.so.1");
    auto* init = driver.find<int(unsigned)>("cuInit");
    auto* retain = driver.find<int(void**, int)>("cuDevicePrimaryCtxRetain");
    void* context = nullptr;
    if (init == nullptr || retain == nullptr || init(0) != 0 || retain(&context, 0) != 0) {
        (void)std::fputs("could not make a CUDA context\n", stderr);
        return 1;
    }
    return std::printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()) < 0 ? 1
                                                                                                                    : 0;
}
