#pragma once

#include "gpuvm/protocol/report.hpp"

/// NVIDIA's management library, which is started on first use. Its absence, or a query that the card lacks, is no
/// fault: the answer is then empty. Nothing here changes a setting.
namespace gpuvm::probe::nvml {

inline constexpr int success = 0;
inline constexpr int function_not_found = 13;

/// Null if NVML does not start, or lacks that function.
[[nodiscard]] void* symbol(const char* name);

/// Returns the nvmlReturn_t.
template <typename... Args>
int call(const char* name, Args... args) {
    auto* function = reinterpret_cast<int (*)(Args...)>(symbol(name));
    return function != nullptr ? function(args...) : function_not_found;
}

struct Sensors {
    std::optional<double> power_w;
    std::optional<unsigned> temperature_c;
    std::optional<unsigned> sm_mhz;
    /// NVML's bits for what holds the clocks down.
    std::optional<unsigned long long> throttling;
};

/// Those of the bits that are more than idleness or a setting.
[[nodiscard]] protocol::Names throttling_names(unsigned long long bits);

class Card {
public:
    /// Every query fails on one that NVML does not know.
    explicit Card(PciAddress address);

    explicit operator bool() const { return handle_ != nullptr; }
    [[nodiscard]] void* handle() const { return handle_; }

    /// For a function whose last argument receives the answer.
    template <typename T = unsigned, typename... Args>
    [[nodiscard]] std::optional<T> query(const char* name, Args... args) const {
        T answer{};
        return handle_ != nullptr && call(name, handle_, args..., &answer) == success ? std::optional(answer)
                                                                                      : std::nullopt;
    }

    [[nodiscard]] Sensors sensors() const;
    [[nodiscard]] std::optional<double> power_limit_w() const;
    /// It has fallen off the bus.
    [[nodiscard]] bool is_lost() const;
    [[nodiscard]] std::optional<bool> has_nvlink_to(const Card& peer) const;

private:
    void* handle_ = nullptr;
    int lookup_;
};

[[nodiscard]] protocol::Management survey();

/// Adds an answer to the metrics, if there is one.
template <typename T>
void put(protocol::Metrics& metrics, const std::string& name, const std::optional<T>& answer) {
    if constexpr (std::is_floating_point_v<T>) {
        if (answer) {
            metrics[name] = protocol::rounded(*answer);
        }
    } else if (answer) {
        metrics[name] = static_cast<std::int64_t>(*answer);
    }
}

} // namespace gpuvm::probe::nvml
