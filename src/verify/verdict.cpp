#include "gpuvm/verify/verdict.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

/// Returns the words that a root cause's finding adds about the failures that it explains.
std::string describe_explained_failures(const std::vector<CheckResult>& checks, std::size_t root) {
    std::size_t count = 0;
    std::vector<std::string> names;
    // The GPUs that take part in every one of the explained failures.
    std::vector<GpuName> common{checks[root].gpu, checks[root].peer};
    for (const CheckResult& check : checks) {
        if (check.explained_by != root) {
            continue;
        }
        ++count;
        if (!has(names, check.name)) {
            names.emplace_back(check.name);
        }
        std::erase_if(common, [&](const GpuName& gpu) { return check.peer && gpu != check.gpu && gpu != check.peer; });
    }
    if (count == 0) {
        return "";
    }
    const std::string suspect =
        checks[root].peer && common.size() == 1 ? "; every failing pair has " + common.front().str() : "";
    return fmt::format("; this explains {} more failure{}, in {}{}", count, count == 1 ? "" : "s", join(names),
                       suspect);
}

} // namespace

std::string_view name_of(Status status) {
    if (status == Status::pass) {
        return "pass";
    }
    return status == Status::fail ? "fail" : "skip";
}

std::string GpuName::str() const {
    if (!host) {
        return guest ? guest->str() : "";
    }
    return guest ? fmt::format("{} (host {})", guest->str(), host->str()) : "host " + host->str();
}

Status CheckResult::status() const {
    if (failure) {
        return Status::fail;
    }
    return skipped ? Status::skip : Status::pass;
}

const protocol::CheckInfo* CheckResult::info() const {
    const auto check = protocol::check_named(name);
    return check ? &info_of(*check) : nullptr;
}

bool CheckResult::is_between_gpus() const {
    return info() != nullptr && info()->scope != protocol::Scope::each_gpu;
}

protocol::DisplayedMetrics CheckResult::displayed_metrics() const {
    if (name == require_row) {
        return {{"", metric::requirement}};
    }
    if (name == baseline_row) {
        return {{"", metric::rates, " rates compared"}, {"tolerance ", metric::tolerance}};
    }
    return info() != nullptr ? info()->display : protocol::DisplayedMetrics();
}

std::string CheckResult::place() const {
    if (loopback) {
        return gpu.str() + " in loopback";
    }
    return peer ? gpu.str() + " to " + peer.str() : gpu.str();
}

std::string CheckResult::label() const {
    return gpu ? fmt::format("{} {} {}", name, peer && !loopback ? "from" : "on", place()) : std::string(name);
}

void CheckResult::fail(Finding finding) {
    if (!failure) {
        failure = std::move(finding);
    }
}

std::string Untested::str() const {
    std::vector<std::string> names(gpus.size());
    std::ranges::transform(gpus, names.begin(), &GpuName::str);
    return fmt::format("{}{}: {}", join(what), gpus.empty() ? "" : " on " + join(names), reason);
}

bool Verdict::has_failure() const {
    return std::any_of(checks.begin(), checks.end(),
                       [](const CheckResult& check) { return check.failure.has_value(); });
}

bool Verdict::passed() const {
    return !has_failure() && std::any_of(checks.begin(), checks.end(), [](const CheckResult& check) {
        return check.status() == Status::pass && check.info() != nullptr && check.info()->needs_cuda;
    });
}

std::vector<Finding> Verdict::findings() const {
    std::vector<Finding> all;
    for (std::size_t index = 0; index < checks.size(); ++index) {
        if (checks[index].failure && !checks[index].explained_by) {
            all.push_back(*checks[index].failure);
            all.back().cause += describe_explained_failures(checks, index);
        }
    }
    for (const CheckResult& check : checks) {
        all.insert(all.end(), check.warnings.begin(), check.warnings.end());
    }
    all.insert(all.end(), warnings.begin(), warnings.end());
    return all;
}

const TestedGpu* Verdict::find(const GpuName& name) const {
    const auto found = std::find_if(gpus.begin(), gpus.end(), [&](const TestedGpu& gpu) { return gpu.name == name; });
    return found != gpus.end() ? &*found : nullptr;
}

} // namespace gpuvm
