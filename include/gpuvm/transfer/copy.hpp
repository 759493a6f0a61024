#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/script.hpp"

/// Files to and from another machine, through its tar.
namespace gpuvm {

/// The working folder on the other side.
struct FarFolder {
    /// The program that runs a command there.
    std::function<Program(const std::string& command)> shell;
    std::string path;
    /// For messages, such as "the guest".
    std::string machine;
};

/// A file or a folder. One below the working folder has the same place on the other side; any other lands in the
/// working folder there, under its last name.
struct Copy {
    /// The folder that `name` is relative to.
    Path base;
    Path name;

    /// Throws `usage`.
    [[nodiscard]] static Copy of(const std::string& given);
    /// Also throws `unreadable-file`, if this machine has no such file.
    [[nodiscard]] static Copy of_present(const std::string& given);
    [[nodiscard]] Path path() const { return (base / name).lexically_normal(); }
};

/// The first complaint of the other side's tar, which is the cause of the others.
[[nodiscard]] std::string complaint_of_tar(std::string_view errors);

/// Throws `copy-failed`.
void copy_in(const FarFolder& far, const std::vector<Copy>& copies);

/// Returns a warning for what was missing or had to be left out. Throws `copy-failed`.
[[nodiscard]] std::vector<Finding> copy_out(const FarFolder& far, const Copy& copy);

} // namespace gpuvm
