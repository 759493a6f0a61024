#include "gpuvm/protocol/suite.hpp"

#include "gpuvm/base/text.hpp"

#include <algorithm>
#include <array>

namespace gpuvm::protocol {
namespace {

constexpr std::array<CheckInfo, 12> catalogue{{
    {Check::guest_pci, "guest-pci", Level::quick, false, "the cards are on the bus, with their BARs and their driver"},
    {Check::device_query, "device-query", Level::quick, true, "CUDA makes a context; what the card can do"},
    {Check::vector_add, "vector-add", Level::quick, true, "kernels run and give exact sums; memory bandwidth"},
    {Check::p2p, "p2p", Level::quick, true, "data reaches each peer, from two processes; bandwidth and latency"},
    {Check::health, "health", Level::quick, false, "NVML and the kernel's log show no sign of a bad card"},
    {Check::memory, "memory", Level::standard, true, "nearly all free memory holds three kinds of pattern"},
    {Check::host_transfer, "host-transfer", Level::standard, true, "copies both ways are intact, and suit the link"},
    {Check::compute, "compute", Level::standard, true, "FP32, FP64, int8 and tensor results are exact on every SM"},
    {Check::concurrency, "concurrency", Level::standard, true, "streams overlap, and two processes share the card"},
    {Check::unified_memory, "unified-memory", Level::standard, true, "the CPU and the GPU share managed memory"},
    {Check::multi_gpu, "multi-gpu", Level::standard, true, "all-reduce, Monte Carlo and a QFT across the GPUs"},
    {Check::burn, "burn", Level::stress, true, "results stay exact under full load; power, clocks and heat"},
}};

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

std::vector<Task> joint_tasks(Check check, bool loopback, std::size_t device_count) {
    std::vector<Task> tasks;
    for (std::size_t device = 0; check == Check::p2p && device < device_count; ++device) {
        for (std::size_t peer = 0; peer < device_count; ++peer) {
            if (peer != device) {
                tasks.push_back({check, device, peer});
            }
        }
    }
    if (device_count == 1 ? !loopback : check == Check::multi_gpu) {
        tasks.push_back({check, 0});
    }
    if (loopback) {
        tasks.push_back({check, 0, 0});
    }
    return tasks;
}

} // namespace

std::span<const CheckInfo> all_checks() {
    return catalogue;
}

const CheckInfo& info_of(Check check) {
    return catalogue.at(static_cast<std::size_t>(check));
}

std::string_view name_of(Check check) {
    return info_of(check).name;
}

std::optional<Check> check_named(std::string_view name) {
    const auto* found =
        std::find_if(catalogue.begin(), catalogue.end(), [&](const CheckInfo& info) { return info.name == name; });
    return found != catalogue.end() ? std::optional(found->check) : std::nullopt;
}

std::string_view name_of(Level level) {
    constexpr std::array<std::string_view, 3> names{"quick", "standard", "stress"};
    return names.at(static_cast<std::size_t>(level));
}

std::set<Check> checks_of(Level level) {
    std::set<Check> checks;
    for (const CheckInfo& info : catalogue) {
        if (info.level <= level) {
            checks.insert(info.check);
        }
    }
    return checks;
}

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
    if (despite_use) {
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
            suite.despite_use = true;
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
    return std::max<Duration>(burn / most_samples + Duration(burn % most_samples != Duration() ? 1 : 0),
                              std::chrono::seconds(1));
}

Duration Suite::time_limit(Check check) const {
    return check_timeout + (check == Check::burn ? sample_interval() : Duration());
}

std::vector<Task> tasks_for(const Suite& suite, std::size_t device_count) {
    std::vector<Task> tasks;
    const auto add = [&](Task task) {
        if (suite.checks.contains(task.check) && device_count > 0) {
            tasks.push_back(task);
        }
    };
    for (std::size_t device = 0; device < device_count; ++device) {
        add({Check::device_query, device});
        add({Check::vector_add, device});
    }
    for (const CheckInfo& info : all_checks().subspan(static_cast<std::size_t>(Check::p2p))) {
        if (Task{info.check}.is_joint()) {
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
