# The kernels become PTX, which the guest's driver compiles for whatever GPU it has: anything from Kepler on.
find_program(GPUVM_CLANG NAMES clang++ clang++-19 clang++-18 clang++-17 clang++-16 clang++-15 clang++-14 REQUIRED
             DOC "clang, to compile the CUDA kernels")
file(GLOB headers CONFIGURE_DEPENDS *.cuh *.hpp)

# add_module(NAME ARCHITECTURE [PTX-VERSION]) compiles NAME.cu to PTX.
# Give the oldest architecture and PTX version that have the module's instructions.
macro(add_module name architecture)
    set(version ${ARGN})
    list(TRANSFORM version REPLACE "(.+)" "-Xclang;-target-feature;-Xclang;+ptx\\1")
    # --cuda-path keeps an installed toolkit from raising the PTX version, and with it the oldest usable driver.
    # With -ffp-contract=off (no implicit fused multiply-add), an expression gives the same bits in every kernel and on
    # every GPU.
    add_custom_command(
        OUTPUT ${name}.ptx
        COMMAND ${GPUVM_CLANG} -std=c++17 -x cuda --cuda-device-only -nocudainc -nocudalib --cuda-path=/nonexistent
                --cuda-gpu-arch=sm_${architecture} ${version} -O3 -ffp-contract=off -Wall -Wextra
                $<$<BOOL:${GPUVM_WERROR}>:-Werror> -S ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.ptx
        DEPENDS ${name}.cu ${headers}
        COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND modules ${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx)
endmacro()

foreach(name vector_add transfer memory compute concurrency multi_gpu)
    add_module(${name} 30)
endforeach()
add_module(int8 61 50)
add_module(tensor_volta 70 63)
add_module(tensor_xavier 72 63)
add_module(tensor_ampere 80 70)

add_custom_target(kernels DEPENDS ${modules})
set(GPUVM_MODULES ${modules} PARENT_SCOPE)
