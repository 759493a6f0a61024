# The recording double of NVIDIA's maths libraries. tests/support/maths_host.py copies it to the name of each.
file(GLOB tables CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/api/maths/*.txt)
add_custom_command(OUTPUT functions.cpp VERBATIM
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/generate.py functions.cpp
    DEPENDS generate.py by_hand.cpp ../support/maths_tables.py ${PROJECT_SOURCE_DIR}/api/maths.txt ${tables})
add_library(maths-double MODULE call.cpp by_hand.cpp functions.cpp)
target_include_directories(maths-double PRIVATE .)
set_source_files_properties(functions.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g0")
target_link_options(maths-double PRIVATE -s)
target_link_libraries(maths-double PRIVATE ${CMAKE_DL_LIBS})
