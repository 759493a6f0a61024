# The stand-ins need the same five parts of glibc as NVIDIA's libraries do, and nothing else.
function(add_stand_in name)
    add_library(${name} SHARED ${ARGN})
    set_target_properties(${name} PROPERTIES SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY standin)
    target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc -s LINKER:--exclude-libs,ALL
                        LINKER:--no-as-needed)
    target_link_libraries(${name} PRIVATE m :libpthread.so.0 :libdl.so.2 :librt.so.1)
endfunction()
add_stand_in(cuda standin/cuda.cpp standin/gpu.cpp standin/kernels.cpp)
add_stand_in(nvidia-ml standin/nvml.cpp)

add_library(libvirt-faults MODULE faults/libvirt_faults.cpp)
set_target_properties(libvirt-faults PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY faults)
target_include_directories(libvirt-faults SYSTEM PRIVATE ${libvirt_INCLUDE_DIRS})
target_link_libraries(libvirt-faults PRIVATE ${CMAKE_DL_LIBS})

find_package(Catch2 REQUIRED)
add_executable(gpuvm-tests
    base/parsing.cpp base/files.cpp base/properties.cpp base/user_json.cpp
    host/reading.cpp host/usage.cpp domain/xml.cpp domain/edit.cpp plan/checks.cpp
    plan/fitness.cpp plan/journal.cpp plan/ownership.cpp plan/address_space.cpp plan/golden.cpp plan/hot_plug.cpp
    plan/locality.cpp apply/boot.cpp verify/judge.cpp stored/formats.cpp)
target_include_directories(gpuvm-tests PRIVATE .)
target_compile_definitions(gpuvm-tests PRIVATE GPUVM_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
target_compile_options(gpuvm-tests PRIVATE -O0)
target_link_libraries(gpuvm-tests PRIVATE gpuvm-core)
if(Catch2_VERSION VERSION_LESS 3)
    target_sources(gpuvm-tests PRIVATE support/catch_main.cpp)
    target_link_libraries(gpuvm-tests PRIVATE Catch2::Catch2)
else()
    target_link_libraries(gpuvm-tests PRIVATE Catch2::Catch2WithMain)
endif()
include(Catch)
catch_discover_tests(gpuvm-tests)
