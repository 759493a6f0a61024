#pragma once

#include "gpuvm/job/link.hpp"

/// Files into and out of a job's guest, through its tar.
namespace gpuvm {

/// A file or a folder. One below the working folder has the same place on the other side; any other lands in the
/// working folder there, under its last name.
struct Copy {
    /// The folder that `name` is relative to.
    Path base;
    Path name;

    /// Throws `usage`.
    [[nodiscard]] static Copy of(const std::string& given);
    [[nodiscard]] Path path() const { return (base / name).lexically_normal(); }
};

/// The first complaint of the guest's tar, which is the cause of the others.
[[nodiscard]] std::string complaint_of_tar(std::string_view errors);

/// Throws `copy-failed`.
void copy_in(const GuestLink& link, const std::vector<Copy>& copies);

/// Returns a warning for what was missing or had to be left out. Throws `copy-failed`.
[[nodiscard]] std::vector<Finding> copy_out(const GuestLink& link, const Copy& copy);

} // namespace gpuvm
