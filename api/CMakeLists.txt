# Each generate_*.py writes C++ from the tables into generated/. That happens when CMake configures, so that
# scripts/lint finds the files without a build.
file(GLOB inputs CONFIGURE_DEPENDS *.py *.txt maths/*.txt)
file(GLOB generators generate_*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs})
foreach(generator IN LISTS generators)
    execute_process(COMMAND ${Python3_EXECUTABLE} -B ${generator} ${CMAKE_CURRENT_BINARY_DIR}/generated
                    COMMAND_ERROR_IS_FATAL ANY)
endforeach()
