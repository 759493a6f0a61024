set(targets words domain user-json report stored kernel image)

# The ordinary build only lists the sources in compile_commands.json, for clang-tidy.
if(NOT GPUVM_FUZZ)
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
    add_library(gpuvm-fuzz-sources OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(gpuvm-fuzz-sources PRIVATE gpuvm-cli gpuvm-worker)
    return()
endif()

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    message(FATAL_ERROR "GPUVM_FUZZ needs -DCMAKE_CXX_COMPILER=clang++")
endif()
foreach(name IN LISTS targets)
    string(REPLACE - _ source ${name})
    add_executable(fuzz-${name} ${source}.cpp no_programs.cpp)
    set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    target_link_libraries(fuzz-${name} PRIVATE gpuvm-cli)
    # The linker takes run_program from no_programs.cpp, which it reads before the libraries.
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer LINKER:--allow-multiple-definition)
endforeach()

add_executable(fuzz-share-calls share_calls.cpp driver_double.cpp)
add_executable(fuzz-maths-calls maths_calls.cpp library_double.cpp)
foreach(target fuzz-share-calls fuzz-maths-calls)
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    target_link_libraries(${target} PRIVATE gpuvm-worker fmt::fmt)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
