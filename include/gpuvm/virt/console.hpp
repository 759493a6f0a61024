#pragma once

#include "gpuvm/virt/connection.hpp"

struct _virStream; // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): libvirt's name

/// Reads the serial console of a guest.
namespace gpuvm::virt {

/// Reads a running guest's first console, which must be a pseudo-terminal. While this exists, `virsh console` needs
/// --force.
class SerialConsole {
public:
    /// Opens the console. If that fails, `take` always returns an empty string.
    explicit SerialConsole(const Domain& domain);

    /// Returns the output since the last call, without waiting. New output arrives only during other calls on the
    /// connection.
    [[nodiscard]] std::string take();

private:
    std::unique_ptr<_virStream, void (*)(_virStream*)> stream_;
};

} // namespace gpuvm::virt
