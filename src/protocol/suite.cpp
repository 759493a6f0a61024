#include "gpuvm/protocol/suite.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <algorithm>

namespace gpuvm::protocol {
namespace {

std::optional<std::set<Check>> parse_checks(std::string_view list) {
    std::set<Check> checks;
    for (const std::string_view name : split(list, ',')) {
        const auto check = check_named(name);
        if (!check) {
            return std::nullopt;
        }
        checks.insert(*check);
    }
    return checks;
}

/// Returns the tasks of a check between GPUs. A single GPU without loopback gets one task, which the probe skips.
std::vector<Task> joint_tasks(Check check, bool loopback, std::size_t device_count) {
    std::vector<Task> tasks;
    for (std::size_t device = 0; info_of(check).scope == Scope::each_pair && device < device_count; ++device) {
        for (std::size_t peer = 0; peer < device_count; ++peer) {
            if (peer != device) {
                tasks.push_back({check, device, peer});
            }
        }
    }
    if (device_count == 1 ? !loopback : info_of(check).scope == Scope::all_gpus) {
        tasks.push_back({check, 0});
    }
    if (loopback) {
        tasks.push_back({check, 0, 0});
    }
    return tasks;
}

} // namespace

std::vector<std::string> Suite::arguments() const {
    std::vector<std::string> names;
    for (const Check check : checks) {
        names.emplace_back(name_of(check));
    }
    std::vector<std::string> list{"--checks=" + join(names, ","), "--duration=" + format_duration(burn),
                                  "--check-timeout=" + format_duration(check_timeout)};
    if (loopback) {
        list.emplace_back("--loopback");
    }
    if (ignore_other_processes) {
        list.emplace_back("--despite-use");
    }
    return list;
}

std::optional<Suite> Suite::parse(const std::vector<std::string_view>& arguments) {
    Suite suite;
    for (const std::string_view argument : arguments) {
        const std::string_view value = argument.substr(argument.find('=') + 1);
        const auto named = parse_checks(value);
        const auto duration = parse_duration(value);
        if (argument == "--loopback") {
            suite.loopback = true;
        } else if (argument == "--despite-use") {
            suite.ignore_other_processes = true;
        } else if (argument.starts_with("--checks=") && named) {
            suite.checks = *named;
        } else if (argument.starts_with("--duration=") && duration) {
            suite.burn = *duration;
        } else if (argument.starts_with("--check-timeout=") && duration) {
            suite.check_timeout = *duration;
        } else {
            return std::nullopt;
        }
    }
    return suite;
}

Duration Suite::sample_interval() const {
    return std::max<Duration>(burn / max_samples + Duration(burn % max_samples != Duration() ? 1 : 0),
                              std::chrono::seconds(1));
}

Duration Suite::time_limit(Check check) const {
    return check_timeout + (info_of(check).runs_for_duration ? sample_interval() : Duration());
}

std::vector<Task> list_tasks(const Suite& suite, std::size_t device_count) {
    std::vector<Task> tasks;
    const auto add = [&](Task task) {
        if (suite.checks.contains(task.check) && device_count > 0) {
            tasks.push_back(task);
        }
    };
    // The report lists each GPU's first two checks together, since the others depend on them.
    constexpr std::array first_checks{Check::device_query, Check::vector_add};
    for (std::size_t device = 0; device < device_count; ++device) {
        for (const Check check : first_checks) {
            add({check, device});
        }
    }
    for (const CheckInfo& info : all_checks()) {
        if (info.stage == Stage::discovery || has(first_checks, info.check)) {
            continue;
        }
        if (info.scope != Scope::each_gpu) {
            const std::vector<Task> joint = joint_tasks(info.check, suite.loopback, device_count);
            std::for_each(joint.begin(), joint.end(), add);
            continue;
        }
        for (std::size_t device = 0; device < device_count; ++device) {
            add({info.check, device});
        }
    }
    return tasks;
}

} // namespace gpuvm::protocol
