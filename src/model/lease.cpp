#include "gpuvm/model/lease.hpp"

namespace gpuvm {

std::vector<Resource> Lease::resources() const {
    std::vector<Resource> resources;
    resources.reserve(functions.size());
    for (const PciAddress function : functions) {
        resources.emplace_back(PciFunction{function});
    }
    return resources;
}

std::string_view Lease::state() const {
    if (alive) {
        return waits() ? "waiting" : "running";
    }
    return kept_until ? "kept" : "ended";
}

} // namespace gpuvm
