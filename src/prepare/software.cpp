#include "gpuvm/prepare/software.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/engine/loans.hpp"
#include "gpuvm/nvidia/module_fit.hpp"
#include "gpuvm/sharing/service_status.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

constexpr std::size_t max_user_script_bytes = std::size_t{1} << 20U;

bool supports_cards(int branch, const DriverRequirements& cards) {
    return branch >= cards.oldest_branch && branch <= cards.newest_branch.value_or(branch);
}

std::string with_linux_line_ends(std::string_view text) {
    std::string converted;
    for (const char character : text) {
        if (character == '\n' && converted.ends_with('\r')) {
            converted.pop_back();
        }
        converted += character;
    }
    return converted;
}

} // namespace

UserScript read_user_script(const Path& path) {
    return {user_file_name(path), with_linux_line_ends(read_user_file(path, max_user_script_bytes, codes::usage))};
}

bool InstalledDriver::meets(const DriverRequirements& requirements) const {
    const std::optional<int> branch = nvidia::driver_branch(version);
    return branch && supports_cards(*branch, requirements) && *branch == requirements.branch.value_or(*branch) &&
           (requirements.flavour == nvidia::Flavour::any || requirements.flavour == flavour) &&
           (fabric || !requirements.fabric) && (subnet_manager || !requirements.subnet_manager);
}

DriverRequirements driver_requirements(const std::vector<PciIdentity>& devices, const SoftwareRequest& software) {
    DriverRequirements driver = driver_requirements(devices);
    if (software.driver_branch && !supports_cards(*software.driver_branch, driver)) {
        const std::string last = driver.newest_branch ? fmt::format("to {}", *driver.newest_branch) : "on";
        throw Error(codes::guest_unsupported,
                    fmt::format("branch {} of NVIDIA's driver does not suit the cards", *software.driver_branch),
                    fmt::format("they need a branch from {} {}", driver.oldest_branch, last),
                    "give --driver such a branch, or leave the option out");
    }
    driver.branch = software.driver_branch;
    driver.toolkit = software.toolkit;
    driver.docker = software.docker;
    driver.repository = software.repository;
    return driver;
}

DriverRequirements share_requirements(const Host& host, const DomainShare& share, const SoftwareRequest& software) {
    if (software.driver_branch) {
        throw Error(codes::usage, "--driver does not apply to a guest with a share",
                    "such a guest uses the host's driver", "leave --driver out");
    }
    const PciAddress gpu = share.gpus.front();
    const PciDevice* device = share.from.empty() ? host.find(gpu) : nullptr;
    DriverRequirements needs =
        driver_requirements(device != nullptr ? std::vector{device->identity()} : std::vector<PciIdentity>(), software);
    needs.is_for_share = true;
    if (software.toolkit) {
        const std::vector<sharing::HostCard> cards =
            share.from.empty() ? sharing::read_host_cards() : read_lender_cards(share.from);
        const auto card = std::ranges::find(cards, gpu, &sharing::HostCard::address);
        if (card == cards.end()) {
            throw Error(codes::not_shareable, "the host's NVIDIA driver does not have " + gpu.str(),
                        "that driver's version decides which toolkit the guest gets",
                        "to find out why, run: " + gpuvm_command({"doctor"}));
        }
        needs.host_driver = card->driver_version;
    }
    return needs;
}

} // namespace gpuvm
