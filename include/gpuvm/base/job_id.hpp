#pragma once

#include "gpuvm/base/file.hpp"

#include <cstdint>

/// The identifier of a job.
namespace gpuvm {

/// A job's UUID. Everything that a job creates is named after it. So a lease file, which any member of the libvirt
/// group may write, cannot make root remove anything that is not a job's.
class JobId {
public:
    [[nodiscard]] static JobId random();
    /// Returns the ID whose random digits are all 0. It is the value of a lease's ID until that is read from a file.
    [[nodiscard]] static JobId zero();
    /// Parses text in the form that `uuid` returns. Returns nothing for any other text.
    [[nodiscard]] static std::optional<JobId> parse(std::string_view text);

    /// Returns the UUID of the job's domain.
    [[nodiscard]] const std::string& uuid() const { return uuid_; }
    /// Returns the name of the job's domain. The names of the job's volumes start with the same text.
    [[nodiscard]] std::string name() const;
    /// Returns the folder that holds the job's SSH key.
    [[nodiscard]] Path folder() const { return Path("/tmp") / name(); }
    /// Returns the last 48 bits of the UUID as a number.
    [[nodiscard]] std::int64_t number() const;

    bool operator==(const JobId&) const = default;

private:
    explicit JobId(std::string uuid) : uuid_(std::move(uuid)) {}

    std::string uuid_;
};

} // namespace gpuvm
