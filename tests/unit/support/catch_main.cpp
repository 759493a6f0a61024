// For Catch2 2. Version 3 has a library with its main().
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
