#include "gpuvm/guest/payload.hpp"
#include "gpuvm/prepare/recipe.hpp"

#include <fmt/core.h>

namespace gpuvm {

std::string Recipe::script() const {
    return fmt::format("#!/bin/sh\nflavour={}\noldest_branch={}\nnewest_branch={}\nfabric={}\ntoolkit={}\n"
                       "repository={}\n\n{}\nprepare </dev/null\n",
                       name_of(flavour), oldest_branch, newest_branch ? std::to_string(*newest_branch) : "",
                       fabric ? "yes" : "no", toolkit ? "yes" : "no", name_of(repository), prepare_functions());
}

} // namespace gpuvm
