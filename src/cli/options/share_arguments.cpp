#include "cli/options/share_arguments.hpp"

#include "cli/options/arguments.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/sharing/lender.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

/// Returns nothing for "none".
std::optional<unsigned> compute_argument(std::string_view text) {
    const std::string_view number = trim(text);
    const auto percent =
        sharing::parse_compute_percent(number.substr(0, number.size() - (number.ends_with('%') ? 1 : 0)));
    if (!percent && lower(number) != "none") {
        throw Error(codes::usage, fmt::format("--compute: '{}' is not a percentage", text), "",
                    "give a whole number from 1 to 100, or none");
    }
    return percent;
}

void require_sound_card_request(const ShareOptions& options) {
    if (options.card.p2p) {
        throw Error(codes::usage, "--needs: gpuvm cannot choose the GPUs of a share by p2p", "",
                    "leave p2p out, or give the domain whole GPUs with gpuvm attach");
    }
    if (std::max(options.gpus.size(), options.count.value_or(0)) > sharing::max_share_cards) {
        throw Error(codes::usage, fmt::format("a share has at most {} GPUs", sharing::max_share_cards), "",
                    "ask for fewer GPUs");
    }
    if (options.count && *options.count < options.gpus.size()) {
        throw Error(codes::usage, fmt::format("--count {} is less than the number of named GPUs", *options.count), "",
                    "leave --count out, or raise it");
    }
}

} // namespace

Option ShareArguments::compute_option() {
    return {"--compute", &compute_, "PERCENT",
            "Give the share this part of each GPU's time while others want it, from 1 to 100. An idle GPU is anyone's. "
            "With none, the default, the share divides what is left with the others that have none."};
}

Option ShareArguments::mps_option() {
    return {"--mps", &mps_, "",
            "Run the guest's new CUDA processes under NVIDIA's MPS, so that their kernels overlap with those of other "
            "guests that have it. Such guests must trust each other."};
}

Option ShareArguments::no_mps_option() {
    return {"--no-mps", &no_mps_, "", "Run the guest's new CUDA processes without MPS again."};
}

Option ShareArguments::from_option() {
    return {"--from", &from_, "URI",
            "Use the GPUs of another host, such as qemu+ssh://root@gpu7/system. This host's root must be able to log "
            "in there as root.",
            ValueKind::gpu_host};
}

Option ShareArguments::task_option() {
    return {.names = "--task",
            .target = &task_,
            .value_name = "KIND",
            .help = "Choose the GPUs for work that is bound by compute or by memory bandwidth. Default: compute.",
            .choices = {"compute", "memory"}};
}

ShareOptions ShareArguments::options(const Words& gpus, const ChoiceArguments& choice, const Config& config) const {
    if (mps_ && no_mps_) {
        throw conflicting_options("--mps", "--no-mps");
    }
    ShareOptions options{.mps = mps_ || no_mps_ ? std::optional(mps_) : std::nullopt,
                         .from = from_,
                         .choice_words = choice.words(),
                         .task = task_ == "memory" ? ShareTask::memory : ShareTask::compute};
    if (compute_) {
        options.compute_percent.emplace(compute_argument(*compute_));
    }
    options.choice_words.insert(options.choice_words.end(), {fmt::format("--task={}", name_of(options.task)), "--"});
    options.choice_words.insert(options.choice_words.end(), gpus.begin(), gpus.end());
    if (from_) {
        (void)sharing::parse_lender(*from_);
        return options;
    }
    std::ranges::transform(gpus, std::back_inserter(options.gpus), parse_selector);
    options.card = choice.request(config).value_or(GpuRequest());
    options.count = choice.has_count() ? std::optional<std::size_t>(options.card.count) : std::nullopt;
    require_sound_card_request(options);
    return options;
}

} // namespace gpuvm::cli
