#include "gpuvm/base/embedded.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/prepare/driver_requirements.hpp"

#include <fmt/core.h>

namespace gpuvm {

GPUVM_EMBED(embedded_prepare_apt, GPUVM_SCRIPT_FOLDER "/prepare-apt.sh")
GPUVM_EMBED(embedded_prepare_dnf, GPUVM_SCRIPT_FOLDER "/prepare-dnf.sh")
GPUVM_EMBED(embedded_prepare_choice, GPUVM_SCRIPT_FOLDER "/prepare-choice.sh")
GPUVM_EMBED(embedded_prepare_login, GPUVM_SCRIPT_FOLDER "/prepare-login.sh")
GPUVM_EMBED(embedded_prepare_start, GPUVM_SCRIPT_FOLDER "/prepare-start.sh")
GPUVM_EMBED(embedded_prepare, GPUVM_SCRIPT_FOLDER "/prepare.sh")

namespace {

/// Returns the shell functions of all the script files, without the variables that they need and without a call.
std::string prepare_functions() {
    return join({std::string(embedded_prepare_apt()), std::string(embedded_prepare_dnf()),
                 std::string(embedded_prepare_choice()), std::string(embedded_prepare_login()),
                 std::string(embedded_prepare_start()), std::string(embedded_prepare())},
                "\n");
}

std::string script_calling(std::string_view function, const DriverRequirements& driver) {
    const auto word = [](bool is_enabled) { return is_enabled ? "yes" : "no"; };
    return fmt::format("#!/bin/sh\nflavour={}\noldest_branch={}\nnewest_branch={}\nfabric={}\ntoolkit={}\n"
                       "repository={}\nsubnet_manager={}\n\n{}\n{} </dev/null\n",
                       name_of(driver.flavour), driver.oldest_branch,
                       driver.newest_branch ? std::to_string(*driver.newest_branch) : "", word(driver.fabric),
                       word(driver.toolkit), name_of(driver.repository), word(driver.subnet_manager),
                       prepare_functions(), function);
}

} // namespace

std::string DriverRequirements::script() const {
    return script_calling("prepare", *this);
}

std::string DriverRequirements::repair_script() const {
    return script_calling("repair_login", *this);
}

} // namespace gpuvm
