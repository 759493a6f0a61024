#include "gpuvm/engine/share.hpp"

#include "cli/options/arguments.hpp"
#include "cli/options/new_guest_arguments.hpp"
#include "cli/options/share_arguments.hpp"

namespace gpuvm::cli {
namespace {

class ShareCommand : public ChangingCommand {
public:
    [[nodiscard]] std::string_view name() const override { return "share"; }

    [[nodiscard]] CommandHelp help() const override {
        return {
            .group = CommandGroup::assigning,
            .summary = "Give a domain a share of a GPU that stays on the host",
            .description =
                {"Lets a Linux guest run CUDA programs on GPUs that stay on the host's driver, so that several guests "
                 "can use one GPU at once. The host limits how much of each GPU's memory a guest has. Name the GPUs, "
                 "or let gpuvm choose them by their free memory, load and speed.",
                 "A running guest gets a new share after it has been shut down and started again. `gpuvm prepare` then "
                 "installs the libraries that it needs. Run the command again to change the share. Whatever you leave "
                 "out stays as it is, and another --memory or --compute takes effect at once. If a step fails, all "
                 "steps are undone. `gpuvm detach` ends the share.",
                 "You need root, unless gpuvm-share.service is enabled and running and you are in the libvirt group. "
                 "A share of another host's GPUs always needs root."},
            .examples = {
                {"Give the domain vm 8 GiB of one GPU.", "sudo gpuvm share vm 81:00.0 --memory 8G"},
                {"Let gpuvm choose two GPUs, and start the domain.",
                 "sudo gpuvm share vm --count 2 --memory 4G --start"},
                {"Give the guest three quarters of the time of a busy GPU.", "sudo gpuvm share vm --compute 75"},
                {"Use a GPU of the host gpu7.", "sudo gpuvm share vm --memory 8G --from qemu+ssh://gpu7/system"},
                {"See which GPU suits work that is bound by memory bandwidth, and why.",
                 "gpuvm share vm --memory 4G --task memory --dry-run"}}};
    }

    Syntax syntax() override {
        OptionGroup choosing = choice_.group_for_share();
        choosing.options.insert(choosing.options.begin(), share_.task_option());
        return {
            .arguments = {domain_argument(domain_, Presence::required),
                          {.names = "GPU",
                           .target = &gpus_,
                           .value_name = "",
                           .help = "The PCI address or ID of each GPU, in the order in which the guest numbers them. "
                                   "Default: the GPUs of the domain's share, or gpuvm chooses.",
                           .kind = ValueKind::gpu}},
            .groups = {
                {"The share",
                 {{"--memory", &memory_, "SIZE",
                   "Let the guest use this much of each GPU's memory, such as 8G. A new share needs this option."},
                  share_.compute_option(),
                  share_.mps_option(),
                  share_.no_mps_option(),
                  share_.from_option(),
                  {"--pinned", &pinned_, "SIZE",
                   "Let the guest's programs pin this much host memory, which the host keeps beside the guest's RAM. "
                   "Default: about 2G."},
                  {"--start", &start_, "", "Start the domain afterwards. If it does not start, undo everything."}}},
                choosing,
                {"Checks and waiting",
                 {change_.dry_run_option(),
                  change_.wait_option(
                      "Wait this long, such as 90s or 2h, for GPUs with room. Default: do not wait.")}}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        constexpr std::uint64_t least_bytes = std::uint64_t{1} << 20U;
        ShareOptions options = share_.options(gpus_, choice_, context.config);
        options.memory_bytes = guest_bytes_argument(memory_, "--memory", least_bytes);
        options.pinned_bytes = guest_bytes_argument(pinned_, "--pinned", least_bytes);
        options.start = start_;
        return share_gpu(change_.options(context), domain_.value_or(""), options);
    }

private:
    std::optional<std::string> domain_;
    Words gpus_;
    std::optional<std::string> memory_;
    std::optional<std::string> pinned_;
    ShareArguments share_;
    bool start_ = false;
    ChoiceArguments choice_;
    ChangeArguments change_;
};

} // namespace

CommandPtr share_command() {
    return std::make_unique<ShareCommand>();
}

} // namespace gpuvm::cli
