# libgpuvm-preload.so is in every process of a guest. Each library that it needed would slow every program's start, so it
# takes only the stubs of glibc from the other libraries' settings, and nothing of the C++ runtime.
file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
add_library(guest-preload SHARED ${sources})
set_target_properties(guest-preload PROPERTIES OUTPUT_NAME gpuvm-preload SKIP_BUILD_RPATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest LINK_DEPENDS ${stubs}/libc.so
                      UNITY_BUILD ${GPUVM_UNITY})
add_dependencies(guest-preload guestlib-glibc)
target_compile_options(guest-preload PRIVATE -O2 -foptimize-sibling-calls -fno-exceptions -U_GLIBCXX_ASSERTIONS)
set(exports ${CMAKE_CURRENT_BINARY_DIR}/preload.exports)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: dlopen; __asan_default_options; local: *; };\n")
target_link_options(guest-preload PRIVATE -nodefaultlibs -s -L${stubs}
                    LINKER:--version-script=${exports},-z,defs,-z,nodelete,--no-as-needed,${stubs}/libdl.so.2)
target_link_libraries(guest-preload PRIVATE c)

# The loader of a 32-bit program reads /etc/ld.so.preload too, and prints an error unless it gets a library of its own
# kind. So it gets an empty one, for which the compiler needs no 32-bit packages.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    file(CONFIGURE OUTPUT empty.cpp CONTENT "")
    add_library(guest-preload-32 SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
    set_target_properties(guest-preload-32 PROPERTIES OUTPUT_NAME gpuvm-preload-32 SKIP_BUILD_RPATH ON
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest)
    target_compile_options(guest-preload-32 PRIVATE -m32)
    target_link_options(guest-preload-32 PRIVATE -m32 -nostdlib -s)
endif()
