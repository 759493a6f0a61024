#include "gpuvm/base/job_id.hpp"

#include "gpuvm/base/text.hpp"

#include <algorithm>
#include <random>

namespace gpuvm {
namespace {

/// The form of a random UUID of RFC 4122. Each x stands for a random hexadecimal digit.
constexpr std::string_view uuid_pattern = "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx";
constexpr std::string_view hex_digits = "0123456789abcdef";

} // namespace

JobId JobId::random() {
    std::random_device source;
    std::string uuid(uuid_pattern);
    for (char& letter : uuid) {
        letter = letter == 'x' ? hex_digits[source() % hex_digits.size()] : letter;
    }
    return JobId(uuid);
}

JobId JobId::zero() {
    std::string uuid(uuid_pattern);
    std::ranges::replace(uuid, 'x', '0');
    return JobId(uuid);
}

std::optional<JobId> JobId::parse(std::string_view text) {
    const auto fits = [](char letter, char expected) {
        return expected == 'x' ? hex_digits.find(letter) != std::string_view::npos : letter == expected;
    };
    return std::ranges::equal(text, uuid_pattern, fits) ? std::optional(JobId(std::string(text))) : std::nullopt;
}

std::string JobId::name() const {
    return "gpuvm-job-" + uuid_.substr(0, 13);
}

std::int64_t JobId::number() const {
    return parse_number<std::int64_t>(uuid_.substr(uuid_.rfind('-') + 1), 16).value_or(0);
}

} // namespace gpuvm
