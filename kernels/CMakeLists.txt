# The kernels become PTX, which the guest's driver compiles for whatever GPU it has: anything from Kepler on.
find_program(GPUVM_CLANG NAMES clang++ clang++-19 clang++-18 clang++-17 clang++-16 clang++-15 clang++-14 REQUIRED
             DOC "clang, to compile the CUDA kernels")

foreach(kernel vector_add p2p)
    # --cuda-path keeps an installed toolkit from raising the PTX version, and with it the oldest usable driver.
    add_custom_command(
        OUTPUT ${kernel}.ptx
        COMMAND ${GPUVM_CLANG} -std=c++17 -x cuda --cuda-device-only -nocudainc -nocudalib --cuda-path=/nonexistent
                --cuda-gpu-arch=sm_35 -O3 -Wall -Wextra -S ${CMAKE_CURRENT_SOURCE_DIR}/${kernel}.cu -o ${kernel}.ptx
        DEPENDS ${kernel}.cu device.cuh shared.hpp
        VERBATIM)
    list(APPEND modules ${kernel}.ptx)
endforeach()
add_custom_target(kernels DEPENDS ${modules})
