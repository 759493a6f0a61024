#pragma once

#include "gpuvm/verify/diagnosis.hpp"

namespace gpuvm {

/// What `--require` asks for. Each figure is a minimum, and holds for every GPU.
struct Requirement {
    struct Count {
        std::size_t gpus;
    };
    struct Memory {
        std::int64_t bytes;
    };
    struct Capability {
        protocol::Version version;
    };
    struct Cuda {
        protocol::Version version;
    };

    /// As it was given.
    std::string text;
    /// A check must run, and may not skip.
    std::variant<Count, Memory, Capability, Cuda, protocol::Feature, protocol::Check> need;
};

/// Such as "gpus=2", "memory=80G", "capability=8.0", "cuda=12.4", "feature=tensor" or "check=p2p". Throws `usage`.
[[nodiscard]] Requirement parse_requirement(std::string_view text);

/// Its row, given the rows of the checks.
[[nodiscard]] CheckResult judge_requirement(const Requirement& requirement, const GuestFacts& facts,
                                            const Verdict& verdict);

} // namespace gpuvm
