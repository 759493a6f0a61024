// Defines main() for Catch2 version 2. Version 3 has its own main() in a library.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
