#include "cli/options/layout_arguments.hpp"

#include "cli/options/arguments.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {

OptionGroup LayoutArguments::group() {
    return {"How the guest sees its GPUs",
            {{"--numa", &options_.layout_options.numa, "",
              "Put the guest's memory and vCPUs on the NUMA nodes of its GPUs."},
             {"--p2p", &options_.layout_options.p2p, "",
              "Tell the guest's driver which GPUs can copy directly to each other (peer to peer)."},
             {"--hotpluggable", &options_.hot_plug, "",
              "Add the GPUs so that `gpuvm detach --live` can unplug them later. The guest then gets no audio "
              "function from them."},
             {"--reserve-ports", &spare_ports_, "N",
              "Keep N spare PCIe ports, from 0 to 32, for a later `gpuvm attach --live`. You need not name a GPU."},
             {"--rom", &rom_file_, "FILE", "Give the guest this file as the option ROM of the GPUs."},
             {"--no-rom-bar", &options_.rom.hidden, "", "Hide the option ROM of the GPUs from the guest."},
             {"--hide-kvm", &options_.layout_options.hide_kvm, "",
              "Hide the hypervisor from the guest. GeForce drivers before version 465 need this."}}};
}

GuestOptions LayoutArguments::options() const {
    constexpr std::uint32_t max_spare_ports = 32;
    GuestOptions options = options_;
    options.spare_ports = parse_number<std::uint32_t>(spare_ports_.value_or(""));
    if (spare_ports_ && (!options.spare_ports || options.spare_ports > max_spare_ports)) {
        throw Error(codes::usage,
                    fmt::format("--reserve-ports: '{}' is not a number from 0 to {}", *spare_ports_, max_spare_ports),
                    "", "give the number of cards that you want to hot-plug at the same time");
    }
    if (rom_file_ && options.rom.hidden) {
        throw conflicting_options("--rom", "--no-rom-bar");
    }
    if (rom_file_ && printable(*rom_file_) != *rom_file_) {
        throw Error(codes::usage, "--rom: the file's name has characters that a domain's XML cannot hold", "",
                    "rename the file");
    }
    if (rom_file_) {
        options.rom.file = std::filesystem::absolute(*rom_file_).lexically_normal();
    }
    return options;
}

bool LayoutArguments::only_reserves_ports(const Selectors& selectors) const {
    return spare_ports_ && selectors.empty() && options_.layout_options == LayoutOptions{} && !rom_file_ &&
           !options_.rom.hidden;
}

} // namespace gpuvm::cli
