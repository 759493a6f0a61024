# The libraries that take CUDA's calls in a guest. They load into other people's programs, so they are never sanitized,
# use nothing from base, export only their API, and are optimised for speed.

add_library(guestlib-settings INTERFACE)
target_compile_options(guestlib-settings INTERFACE -O2 -ffunction-sections -fdata-sections)
# Each library has threads or handlers for fork, so it must stay loaded.
target_link_options(guestlib-settings INTERFACE -static-libstdc++ -static-libgcc -s
                    LINKER:--exclude-libs,ALL,--gc-sections,-z,nodelete,-z,defs)

# The libraries must load on a guest with glibc 2.17, so they are linked against stubs of glibc.
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/glibc)
add_custom_command(OUTPUT ${stubs}/libc.so DEPENDS stub_glibc.py VERBATIM
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/stub_glibc.py ${CMAKE_CXX_COMPILER} ${CMAKE_OBJDUMP}
            ${stubs})
add_custom_target(guestlib-glibc DEPENDS ${stubs}/libc.so)
add_dependencies(guestlib-settings guestlib-glibc)
target_link_options(guestlib-settings INTERFACE -L${stubs}
                    LINKER:--push-state,--no-as-needed,${stubs}/libpthread.so.0,${stubs}/libdl.so.2,--pop-state)
set_property(TARGET guestlib-settings PROPERTY INTERFACE_LINK_DEPENDS ${stubs}/libc.so)

file(GLOB common RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS common/*.cpp)
add_library(guestlib-common OBJECT ${common} ../channel/life_mark.cpp)
set_target_properties(guestlib-common PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(guestlib-common PRIVATE guestlib-settings)
compile_by_folder(guestlib-common)

# add_guest_file(TARGET FILE SOURCE...) builds guest/FILE in the build folder.
function(add_guest_file target file)
    add_library(${target} SHARED ${ARGN})
    set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file} SUFFIX "" SKIP_BUILD_RPATH ON
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest)
    target_link_libraries(${target} PRIVATE guestlib-settings)
    # The C++ library's templates would be exported too. NVIDIA's runtime and maths libraries have their file name as
    # their symbols' version.
    string(REGEX REPLACE "^lib(cuda|nvidia-ml)\\..*" "" version ${file})
    set(exports ${CMAKE_CURRENT_BINARY_DIR}/${file}.exports)
    file(CONFIGURE OUTPUT ${exports} CONTENT "${version} { global: cu*; __cu*; nvml*; gpuvm_*; local: *; };\n")
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
endfunction()

# add_guest_library(TARGET FILE FOLDER [SOURCE...]) builds guest/FILE from the sources of a folder and of common/.
function(add_guest_library target file folder)
    file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${folder}/*.cpp)
    add_guest_file(${target} ${file} ${sources} ${ARGN})
    target_link_libraries(${target} PRIVATE guestlib-common)
    compile_by_folder(${target})
endfunction()
add_guest_library(guest-nvml libnvidia-ml.so.1 nvml)

# The two majors of libcudart differ only in one generated file.
file(GLOB runtime RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS runtime/*.cpp)
add_library(guestlib-runtime OBJECT ${runtime} ${PROJECT_BINARY_DIR}/api/generated/runtime_shared.cpp)
set_target_properties(guestlib-runtime PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(guestlib-runtime PRIVATE guestlib-settings)
compile_by_folder(guestlib-runtime)
foreach(major 12 13)
    set(generated_runtime ${PROJECT_BINARY_DIR}/api/generated/runtime_${major})
    add_guest_library(guest-cudart-${major} libcudart.so.${major} runtime/${major} ${generated_runtime}.cpp)
    target_link_libraries(guest-cudart-${major} PRIVATE guestlib-runtime ${CMAKE_DL_LIBS})
endforeach()

file(GLOB maths RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS maths/*.cpp)
add_guest_library(guest-cuda libcuda.so.1 driver ${maths} ../channel/maths.cpp)
# cuGetProcAddress must give this library's own functions, whatever else has their names.
target_link_options(guest-cuda PRIVATE LINKER:-Bsymbolic)

# A maths library has only its symbols, and hands each call to libcuda.so.1. Its majors differ in one constant.
add_custom_target(guest-maths)
file(STRINGS ${PROJECT_SOURCE_DIR}/api/maths.txt maths_libraries REGEX "^[a-z]")
foreach(line IN LISTS maths_libraries)
    string(REGEX MATCH "^([A-Za-z]+) +([0-9,]+)" line "${line}")
    set(name ${CMAKE_MATCH_1})
    string(REPLACE "," ";" majors ${CMAKE_MATCH_2})
    add_library(guestlib-${name} OBJECT ${PROJECT_BINARY_DIR}/api/generated/maths_${name}.cpp)
    set_target_properties(guestlib-${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_options(guestlib-${name} PRIVATE -O1 -fno-stack-protector)
    foreach(major IN LISTS majors)
        set(target guest-${name}-${major})
        add_guest_file(${target} lib${name}.so.${major} maths/exports/major.cpp)
        target_compile_definitions(${target} PRIVATE GPUVM_LIBRARY_MAJOR=${major})
        target_link_libraries(${target} PRIVATE guestlib-${name} guest-cuda)
        set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH OFF BUILD_WITH_INSTALL_RPATH ON
                              INSTALL_RPATH $ORIGIN)
        add_dependencies(guest-maths ${target})
    endforeach()
endforeach()

add_subdirectory(preload)
