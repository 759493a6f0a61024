#pragma once

#include "gpuvm/protocol/report.hpp"

#include <array>

/// NVIDIA's management library, which is started on first use. Nothing here changes a setting.
namespace gpuvm::probe::nvml {

using namespace protocol::nvml_results;

/// Starts NVML on the first call, and returns the nvmlReturn_t of that start.
[[nodiscard]] int start();
/// Returns a function of NVML, or null if NVML does not start or lacks the function.
[[nodiscard]] void* symbol(const char* name);

/// Calls an NVML function by its name, and returns its nvmlReturn_t.
template <typename... Args>
int call(const char* name, Args... args) {
    auto* function = reinterpret_cast<int (*)(Args...)>(symbol(name));
    return function != nullptr ? function(args...) : function_not_found;
}

/// Whether a result means that the card or its driver has no such query, which is no fault.
[[nodiscard]] bool means_unsupported(int result);

/// The first member of a versioned struct, as NVML_STRUCT_VERSION makes it.
template <typename Struct>
inline constexpr unsigned first_version = sizeof(Struct) | 1U << 24U;

/// The value of an NVML query, with its nvmlReturn_t. The value is valid only on success.
template <typename T>
struct Answer {
    int result = function_not_found;
    T value = {};

    explicit operator bool() const { return result == success; }
    [[nodiscard]] std::optional<T> known() const { return *this ? std::optional(value) : std::nullopt; }
};

struct Sensors {
    std::optional<double> power_w;
    std::optional<unsigned> temperature_c;
    std::optional<unsigned> sm_mhz;
    /// NVML's bit mask of the reasons for throttling.
    std::optional<unsigned long long> throttling;
};

/// Returns the names of the throttling reasons in `bits`, without those that only mean idleness or a clock setting.
[[nodiscard]] protocol::Names throttling_names(unsigned long long bits);

/// A GPU, or one of its MIG instances.
class Card {
public:
    /// Looks the card up by its address. If NVML does not know the card, every query fails.
    explicit Card(PciAddress address);
    /// Wraps the answer of a query that gives a handle.
    explicit Card(Answer<void*> handle) : handle_(handle) {}

    explicit operator bool() const { return bool(handle_); }
    [[nodiscard]] void* handle() const { return handle_.value; }
    /// Returns the nvmlReturn_t of looking the card up.
    [[nodiscard]] int lookup_result() const { return handle_.result; }

    /// Calls an NVML function whose first argument is the card, and returns its nvmlReturn_t.
    template <typename... Args>
    int ask(const char* name, Args... args) const {
        return handle_ ? call(name, handle_.value, args...) : handle_.result;
    }

    /// Calls an NVML function whose first argument is the card, and whose last argument receives the answer.
    template <typename T = unsigned, typename... Args>
    [[nodiscard]] Answer<T> query(const char* name, Args... args) const {
        Answer<T> answer;
        answer.result = ask(name, args..., &answer.value);
        return answer;
    }

    /// Reads an NVML_FI_ field of type unsigned int. `scope` selects a part of the card, such as a link by its number.
    [[nodiscard]] Answer<unsigned> field(unsigned id, unsigned scope = 0) const;

    [[nodiscard]] Answer<double> power_w() const;
    [[nodiscard]] Answer<double> power_limit_w() const;
    [[nodiscard]] Answer<unsigned> temperature_c() const;
    [[nodiscard]] Answer<unsigned long long> throttling() const;
    [[nodiscard]] Sensors sensors() const;
    [[nodiscard]] std::optional<unsigned> highest_sm_mhz() const;
    [[nodiscard]] std::optional<bool> has_nvlink_to(const Card& peer) const;

    /// Calls an NVML function that fills an nvmlPciInfo_t, and returns the address in it.
    template <typename... Args>
    [[nodiscard]] std::optional<PciAddress> address_from(const char* name, Args... args) const {
        const Answer<PciInfo> info = query<PciInfo>(name, args...);
        return info ? PciAddress::parse(info.value.address.data()) : std::nullopt;
    }

private:
    struct PciInfo {
        std::array<char, 16> short_address;
        std::array<unsigned, 5> numbers;
        std::array<char, 32> address;
    };

    Answer<void*> handle_;
};

/// Adds the highest generation and width of the card's PCIe link to the metrics.
void put_link_limits(protocol::Metrics& metrics, const Card& card);

} // namespace gpuvm::probe::nvml
