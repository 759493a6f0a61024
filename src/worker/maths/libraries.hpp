#pragma once

#include "gpuvm/channel/maths.hpp"
#include "worker/driver.hpp"

#include <atomic>
#include <filesystem>
#include <string>

namespace gpuvm::worker::maths {

using channel::maths::Signature;

/// The arguments of a call, as the library gets them.
struct Values {
    channel::maths::Words words;
    /// A float is in the low half of its double.
    std::array<double, 8> reals;
};

/// NVIDIA's maths libraries on the host. Each is loaded at its first call.
class Libraries {
public:
    /// Returns the address of a symbol in the library with that file name. Throws std::runtime_error, with a line for
    /// the guest, if there is none.
    using Lookup = std::function<void*(const std::string& file, const char* symbol)>;

    /// Returns the Lookup that loads a library from the first folder that has it, or else as the system does.
    [[nodiscard]] static Lookup from_folders(std::vector<std::filesystem::path> folders);

    explicit Libraries(Lookup lookup);

    /// Makes a call, and returns the register with its result. The major version must be one that the library has.
    Word call(const Signature& signature, unsigned major, const Values& values);

private:
    Lookup lookup_;
    /// Each signature has two places, for its oldest and its newest major version.
    std::vector<std::atomic<void*>> functions_;
};

/// Makes room in the environment for channel::maths::variables. Call this while the process has one thread.
void reserve_variables();
/// Sets one of them. Unlike setenv, this moves nothing that another thread may be reading.
[[nodiscard]] Result set_variable(Word index, std::string_view value);

} // namespace gpuvm::worker::maths
