#include "gpuvm/base/fact.hpp"

#include "gpuvm/base/error.hpp"

namespace gpuvm {

void throw_unread_fact(const std::type_info& type) {
    throw Error(codes::system_error, "gpuvm needed a fact about the host that it had not read",
                std::string("this is a bug in gpuvm; the C++ type of the fact is ") + type.name(),
                "run the command again with -v, and report the output");
}

} // namespace gpuvm
