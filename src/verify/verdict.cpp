#include "gpuvm/verify/verdict.hpp"

#include "gpuvm/base/ranges.hpp"

namespace gpuvm {

std::string_view name_of(Status status) {
    if (status == Status::pass) {
        return "pass";
    }
    return status == Status::fail ? "fail" : "skip";
}

Status CheckResult::status() const {
    if (failure) {
        return Status::fail;
    }
    return skipped ? Status::skip : Status::pass;
}

bool Verdict::passed() const {
    bool cuda_worked = false;
    for (const CheckResult& check : checks) {
        if (check.status() == Status::fail) {
            return false;
        }
        cuda_worked = cuda_worked || (check.status() == Status::pass && check.name != guest_pci_check);
    }
    return cuda_worked;
}

std::vector<Finding> Verdict::findings() const {
    std::vector<Finding> all;
    for (const CheckResult& check : checks) {
        if (check.failure && !has(all, *check.failure)) {
            all.push_back(*check.failure);
        }
    }
    all.insert(all.end(), warnings.begin(), warnings.end());
    return all;
}

} // namespace gpuvm
