# The stand-ins need the same five parts of glibc as NVIDIA's libraries do, and nothing else.
function(add_stand_in name)
    add_library(${name} SHARED ${ARGN})
    set_target_properties(${name} PROPERTIES SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY standin CXX_VISIBILITY_PRESET hidden)
    target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc -s LINKER:--exclude-libs,ALL
                        LINKER:--no-as-needed)
    target_link_libraries(${name} PRIVATE m :libpthread.so.0 :libdl.so.2 :librt.so.1)
endfunction()
add_stand_in(cuda standin/cuda.cpp standin/gpu.cpp standin/kernels.cpp)
add_stand_in(nvidia-ml standin/nvml.cpp)

add_library(libvirt-faults MODULE faults/libvirt_faults.cpp)
set_target_properties(libvirt-faults PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY faults)
target_include_directories(libvirt-faults SYSTEM PRIVATE ${libvirt_INCLUDE_DIRS})
target_link_libraries(libvirt-faults PRIVATE ${CMAKE_DL_LIBS})
