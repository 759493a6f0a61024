#include "gpuvm/verify/requirements.hpp"

#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <functional>

namespace gpuvm {
namespace {

using Need = decltype(Requirement::need);

/// Returns the check or feature called `name`. `key` is "check", "feature", or empty to accept either.
std::optional<Need> parse_check_or_feature(std::string_view key, std::string_view name) {
    if (const auto check = protocol::check_named(name); check && key != "feature") {
        return *check;
    }
    if (const auto feature = protocol::feature_named(name); feature && key != "check") {
        return *feature;
    }
    return std::nullopt;
}

std::optional<Need> parse_need(std::string_view key, std::string_view value) {
    const auto count = parse_number<std::size_t>(value);
    const auto bytes = parse_bytes(value);
    const auto version = protocol::Version::parse(value);
    if (key == "gpus" && count) {
        return Requirement::Count{*count};
    }
    if (key == "memory" && bytes) {
        return Requirement::Memory{static_cast<std::int64_t>(*bytes)};
    }
    if (key == "capability" && version) {
        return Requirement::Capability{*version};
    }
    if (key == "cuda" && version) {
        return Requirement::Cuda{*version};
    }
    return key.empty() || key == "check" || key == "feature" ? parse_check_or_feature(key, value) : std::nullopt;
}

/// Whether a device has the required memory. A whole number of gigabytes is also met by a card with that size on its
/// label. CUDA gets up to 3% less than the label of many cards, since ECC and the driver take their shares.
bool has_memory(const protocol::CudaDevice& device, std::int64_t required) {
    constexpr std::int64_t gigabyte = 1'000'000'000;
    const std::int64_t allowance = required % gigabyte == 0 ? std::min(gigabyte - 1, required / 25) : 0;
    return device.memory_bytes >= required - allowance;
}

/// Returns why the first GPU that misses the requirement misses it, and names that GPU in `row`. Returns an empty
/// string if every GPU meets it.
std::string first_unmet_gpu(const Verdict& verdict, CheckResult& row,
                            const std::function<std::string(const protocol::CudaDevice&)>& why_unmet) {
    for (const TestedGpu& gpu : verdict.gpus) {
        if (const std::string unmet = why_unmet(gpu.device); !unmet.empty()) {
            row.gpu = gpu.name;
            return fmt::format("{} ({}) {}", gpu.name.str(), gpu.device.name, unmet);
        }
    }
    return "";
}

std::string first_skip(const Verdict& verdict, protocol::Check required, CheckResult& row) {
    for (const CheckResult& check : verdict.checks) {
        if (check.is(required) && check.status() == Status::skip) {
            row.gpu = check.gpu;
            return fmt::format("{} was skipped: {}", check.label(), check.skipped.value_or(""));
        }
    }
    const auto is_real = [&](const CheckResult& check) { return check.is(required) && !check.loopback; };
    return std::any_of(verdict.checks.begin(), verdict.checks.end(), is_real)
               ? ""
               : "the check ran only in loopback, on one GPU";
}

} // namespace

Requirement parse_requirement(std::string_view text) {
    const std::string plain = lower(trim(text));
    const std::size_t equals = plain.find('=');
    const std::string_view whole = plain;
    const std::string_view key = equals == std::string::npos ? "" : trim(whole.substr(0, whole.find_first_of(">=")));
    const auto need = parse_need(key, trim(whole.substr(equals + 1)));
    if (!need) {
        throw Error(codes::usage, fmt::format("--require: '{}' is not a valid requirement", text), "",
                    "write gpus=2, memory=80G, capability=8.0, cuda=12.4, check=NAME (see --list-checks), or "
                    "feature=NAME with one of " +
                        join(protocol::names_of_features()));
    }
    return {std::string(trim(text)), *need};
}

CheckResult judge_requirement(const Requirement& requirement, const GuestFacts& facts, const Verdict& verdict) {
    CheckResult row{.name = require_row, .metrics = {metric::requirement.with(requirement.text)}};
    if (verdict.gpus.empty()) {
        row.skipped = "there is no GPU to compare with the requirement";
        return row;
    }
    const std::string asked = "--require " + requirement.text;
    const Overloaded unmet{
        [&](Requirement::Count count) {
            return verdict.gpus.size() < count.gpus
                       ? fmt::format("CUDA sees {} GPU{}", verdict.gpus.size(), verdict.gpus.size() == 1 ? "" : "s")
                       : "";
        },
        [&](Requirement::Memory memory) {
            return first_unmet_gpu(verdict, row, [&](const protocol::CudaDevice& device) {
                return !has_memory(device, memory.bytes)
                           ? fmt::format("has {}, which is {:.1f} GB",
                                         format_bytes(static_cast<std::uint64_t>(device.memory_bytes)),
                                         static_cast<double>(device.memory_bytes) / 1e9)
                           : "";
            });
        },
        [&](Requirement::Capability capability) {
            return first_unmet_gpu(verdict, row, [&](const protocol::CudaDevice& device) {
                return device.capability < capability.version ? "has capability " + device.capability.str() : "";
            });
        },
        [&](Requirement::Cuda cuda) {
            if (facts.cuda.version < cuda.version) {
                row.fail(driver_too_old(facts, asked, "the driver decides which CUDA runtimes can run"));
            }
            return std::string();
        },
        [&](protocol::Feature feature) {
            return first_unmet_gpu(verdict, row, [&](const protocol::CudaDevice& device) {
                return has_feature(device, feature) ? "" : fmt::format("lacks {}", name_of(feature));
            });
        },
        [&](protocol::Check check) { return first_skip(verdict, check, row); }};
    if (const std::string cause = std::visit(unmet, requirement.need); !cause.empty()) {
        row.fail({codes::requirement_unmet, asked + " is not met", cause,
                  "use a machine that meets the requirement, or drop the requirement"});
    }
    return row;
}

} // namespace gpuvm
