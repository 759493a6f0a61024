#include "gpuvm/base/embedded.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/prepare/driver_requirements.hpp"
#include "prepare/share_files.hpp"

#include <fmt/core.h>

namespace gpuvm {

GPUVM_EMBED(embedded_prepare_apt, GPUVM_SCRIPT_FOLDER "/prepare-apt.sh")
GPUVM_EMBED(embedded_prepare_dnf, GPUVM_SCRIPT_FOLDER "/prepare-dnf.sh")
GPUVM_EMBED(embedded_prepare_choice, GPUVM_SCRIPT_FOLDER "/prepare-choice.sh")
GPUVM_EMBED(embedded_prepare_docker, GPUVM_SCRIPT_FOLDER "/prepare-docker.sh")
GPUVM_EMBED(embedded_prepare_login, GPUVM_SCRIPT_FOLDER "/prepare-login.sh")
GPUVM_EMBED(embedded_prepare_preload, GPUVM_SCRIPT_FOLDER "/prepare-preload.sh")
GPUVM_EMBED(embedded_prepare_share, GPUVM_SCRIPT_FOLDER "/prepare-share.sh")
GPUVM_EMBED(embedded_prepare_start, GPUVM_SCRIPT_FOLDER "/prepare-start.sh")
GPUVM_EMBED(embedded_prepare, GPUVM_SCRIPT_FOLDER "/prepare.sh")

namespace {

/// Returns the shell functions of all the script files, without the variables that they need and without a call.
std::string prepare_functions() {
    return join({std::string(embedded_prepare_apt()), std::string(embedded_prepare_dnf()),
                 std::string(embedded_prepare_choice()), std::string(embedded_prepare_docker()),
                 std::string(embedded_prepare_login()), std::string(embedded_prepare_preload()),
                 std::string(embedded_prepare_share()), std::string(embedded_prepare_start()),
                 std::string(embedded_prepare())},
                "\n");
}

std::string script_calling(std::string_view command, const DriverRequirements& driver) {
    const auto word = [](bool is_enabled) { return is_enabled ? "yes" : "no"; };
    const auto number = [](std::optional<int> branch) { return branch ? std::to_string(*branch) : ""; };
    return fmt::format("#!/bin/sh\nflavour={}\noldest_branch={}\nnewest_branch={}\nfabric={}\ntoolkit={}\n"
                       "repository={}\nsubnet_manager={}\nwanted_branch={}\ndocker={}\nnew_guest={}\n\n"
                       "{}\n{} </dev/null\n",
                       name_of(driver.flavour), driver.oldest_branch, number(driver.newest_branch), word(driver.fabric),
                       word(driver.toolkit), name_of(driver.repository), word(driver.subnet_manager),
                       number(driver.branch), word(driver.docker), word(driver.is_new_guest), prepare_functions(),
                       command);
}

} // namespace

std::string DriverRequirements::script() const {
    if (is_for_share) {
        return script_calling(
            fmt::format("host_driver={}\n{}prepare_share", shell_quote(host_driver), share_files_script()), *this);
    }
    return script_calling("prepare", *this);
}

std::string DriverRequirements::repair_script() const {
    return script_calling("repair_login", *this);
}

std::string DriverRequirements::runner_script(std::string_view text) const {
    return script_calling("run_user_script " + shell_quote(text), *this);
}

std::string DriverRequirements::check_script() const {
    return script_calling("check_driver", *this);
}

} // namespace gpuvm
