#pragma once

#include "gpuvm/guest/ssh/login.hpp"

namespace gpuvm {

/// What is remembered about a domain's guest. It is kept by UUID, since addresses and names are reused.
struct SavedLogin {
    /// The settings that were given when a login last worked.
    Login login;
    /// Lines of a known_hosts file.
    std::string host_keys;

    bool operator==(const SavedLogin&) const = default;
};

/// Blank if there is none. Throws `state-damaged` or `format-newer`.
[[nodiscard]] SavedLogin load_guest_memory(const Path& state_dir, const std::string& uuid);
void store_guest_memory(const Path& state_dir, const std::string& uuid, const SavedLogin& memory);

} // namespace gpuvm
