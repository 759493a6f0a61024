#include "cli/options/arguments.hpp"
#include "cli/options/share_arguments.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/engine/share.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

void require_valid_for_lend(bool is_valid, std::string_view name) {
    if (!is_valid) {
        throw Error(codes::usage, fmt::format("lend needs a valid {}", name), "",
                    "on the guest's host, use gpuvm share with --from, from the same release of gpuvm");
    }
}

class LendCommand : public ChangingCommand {
public:
    [[nodiscard]] std::string_view name() const override { return "lend"; }

    [[nodiscard]] CommandHelp help() const override {
        return {.group = CommandGroup::internal,
                .summary = "Give a guest of another host a share of this host's GPUs",
                .description = {"`gpuvm share` with --from runs this command on the host that has the GPUs. You do "
                                "not need to run it yourself. `gpuvm list` shows such a share as NAME@HOST, and "
                                "`gpuvm detach` with that name ends it."}};
    }

    Syntax syntax() override {
        return {
            .arguments =
                {{.names = "UUID", .target = &uuid_, .value_name = "", .help = "The domain's UUID.", .required = true},
                 {"GPU", &gpus_, "", "The GPUs that the user has named.", ValueKind::gpu}},
            .groups = {{"The share",
                        {{"--domain", &domain_, "NAME", "The domain's name."},
                         {"--to", &borrower_, "HOST", "The name of the guest's host."},
                         {"--has", &present_, "GPU", "A GPU that the share has so far."},
                         {"--memory-bytes", &memory_, "N", "The limit on each GPU."},
                         {"--file-bytes", &file_, "N", "The size of the share's file."},
                         share_.compute_option(),
                         share_.mps_option(),
                         share_.task_option(),
                         {"--end", &end_, "", "End the share."},
                         change_.dry_run_option()}},
                       choice_.group_for_share()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        sharing::ShareRecord wanted{.uuid = uuid_.value_or(""),
                                    .domain = domain_.value_or(""),
                                    .gpus = {},
                                    .memory_bytes = parse_number<std::uint64_t>(memory_.value_or("")).value_or(0),
                                    .file_bytes = parse_number<std::uint64_t>(file_.value_or("")).value_or(0),
                                    .lent_to = borrower_.value_or("")};
        const auto is_name = [](const std::string& text) {
            return !text.empty() && text.size() <= sharing::max_name_bytes;
        };
        require_valid_for_lend(sharing::is_domain_uuid(wanted.uuid), "UUID");
        require_valid_for_lend(is_name(wanted.lent_to), "--to");
        if (end_) {
            return end_lending(change_.options(context), wanted.uuid, wanted.lent_to, ApplyTime::live);
        }
        require_valid_for_lend(is_name(wanted.domain), "--domain");
        require_valid_for_lend(wanted.memory_bytes > 0, "--memory-bytes");
        require_valid_for_lend(sharing::is_file_size(wanted.file_bytes), "--file-bytes");
        for (const std::string& text : present_) {
            const auto gpu = PciAddress::parse(text);
            require_valid_for_lend(gpu.has_value(), "--has");
            wanted.gpus.push_back(gpu.value());
        }
        require_valid_for_lend(wanted.gpus.empty() || sharing::is_card_list(wanted.gpus), "--has");
        const ShareOptions options = share_.options(gpus_, choice_, context.config);
        wanted.compute_percent = options.compute_percent.value_or(std::nullopt);
        wanted.mps = options.mps.value_or(false);
        return lend_cards(change_.options(context), wanted, options);
    }

private:
    std::optional<std::string> uuid_;
    Words gpus_;
    std::optional<std::string> domain_;
    std::optional<std::string> borrower_;
    Words present_;
    std::optional<std::string> memory_;
    std::optional<std::string> file_;
    bool end_ = false;
    ShareArguments share_;
    ChoiceArguments choice_;
    ChangeArguments change_;
};

} // namespace

CommandPtr lend_command() {
    return std::make_unique<LendCommand>();
}

} // namespace gpuvm::cli
