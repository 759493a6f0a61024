#pragma once

#include "gpuvm/verify/diagnosis.hpp"

/// Parses and judges the requirements of `--require`.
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

    /// The requirement as the user wrote it.
    std::string text;
    /// What is required. If it is a check, that check must run and may not be skipped.
    std::variant<Count, Memory, Capability, Cuda, protocol::Feature, protocol::Check> need;
};

/// Parses a requirement such as "gpus=2", "memory=80G", "capability=8.0", "cuda=12.4", "feature=tensor" or "check=p2p".
/// Throws `usage`.
[[nodiscard]] Requirement parse_requirement(std::string_view text);

/// Returns the requirement's row. `verdict` must already have the rows of the checks.
[[nodiscard]] CheckResult judge_requirement(const Requirement& requirement, const GuestFacts& facts,
                                            const Verdict& verdict);

} // namespace gpuvm
