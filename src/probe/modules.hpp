#pragma once

#include <string_view>

/// The PTX of each file in kernels/.
namespace gpuvm::probe::modules {

std::string_view vector_add();
std::string_view transfer();
std::string_view memory();
std::string_view compute();
std::string_view int8();
std::string_view tensor_volta();
std::string_view tensor_xavier();
std::string_view tensor_ampere();
std::string_view concurrency();
std::string_view multi_gpu();

} // namespace gpuvm::probe::modules
