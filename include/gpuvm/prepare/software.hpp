#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/domain/edit/ownership.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/prepare/driver_requirements.hpp"

/// What `prepare`, `image build` and `launch` install in a guest, and what they found there afterwards.
namespace gpuvm {

/// A script of the user's that runs as root in the guest, after everything else is installed.
struct UserScript {
    /// The file's name, for messages.
    std::string name;
    std::string text;
};

/// Reads a script from the user's file, and gives it the encoding and the line ends of Linux. Throws `unreadable-file`,
/// or `usage` if the file is not text.
[[nodiscard]] UserScript read_user_script(const Path& path);

/// The options --driver, --toolkit, --docker, --script and --repository.
struct SoftwareRequest {
    std::optional<int> driver_branch = {};
    bool toolkit = false;
    bool docker = false;
    std::vector<UserScript> scripts = {};
    Repository repository = Repository::automatic;
};

/// The NVIDIA driver that a guest or an image has.
struct InstalledDriver {
    /// A version such as "580.95.05".
    std::string version;
    /// The flavour of the kernel module, which is `any` if the guest could not tell.
    nvidia::Flavour flavour = nvidia::Flavour::any;
    bool fabric = false;
    bool subnet_manager = false;

    /// Returns whether this driver serves cards with these requirements, and is of the branch that they ask for. The
    /// toolkit and Docker do not count.
    [[nodiscard]] bool meets(const DriverRequirements& requirements) const;
};

/// Returns what the devices and the options need. Without an NVIDIA GPU among the devices, any branch and flavour will
/// do. Throws `guest-unsupported` if no single driver supports all the GPUs, or if the requested branch does not.
[[nodiscard]] DriverRequirements driver_requirements(const std::vector<PciIdentity>& devices,
                                                     const SoftwareRequest& software);

/// Returns what a guest with this share needs. Throws `usage` if the options name a driver, and
/// `not-shareable` if they ask for a toolkit while the driver of the cards' host does not have the first card.
[[nodiscard]] DriverRequirements share_requirements(const Host& host, const DomainShare& share,
                                                    const SoftwareRequest& software);

} // namespace gpuvm
