#include "verify/diagnosis/share.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/channel/layout.hpp"
#include "gpuvm/protocol/cuda_results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace gpuvm {
namespace {

using channel::ShareState;

constexpr const char* cannot_use_share = "the guest cannot use its share";
constexpr const char* restart_domain =
    "shut the domain down, and start it again; a reboot from inside the guest is not enough";

std::string check_the_service() {
    return "check the share service and the host's driver; on the host, run: " + gpuvm_command({"doctor"});
}

/// Returns `fix`, and then how `gpuvm prepare` carries it out.
std::string by_prepare(const GuestFacts& facts, const std::string& fix) {
    return facts.domain ? with_prepare_command(facts, fix) : fix + "; 'gpuvm prepare' on the guest's host does that";
}

std::string library_file(const GuestFacts& facts) {
    return facts.cuda.library_path.value_or("a file with an unknown name");
}

std::optional<Finding> diagnose_share_library(const GuestFacts& facts) {
    const auto& fault = facts.cuda.fault;
    if (fault && fault->kind == protocol::FaultKind::no_library) {
        return Finding{codes::driver_missing, "gpuvm's CUDA libraries are not installed in the guest", fault->message,
                       by_prepare(facts, "install them")};
    }
    // A worker that hung or crashed has not said which library it loaded.
    if (facts.cuda.share || (fault && !facts.cuda.library_path)) {
        return std::nullopt;
    }
    return Finding{codes::driver_missing, "the guest loads NVIDIA's libcuda.so.1 in place of gpuvm's",
                   library_file(facts) + " cannot reach a share",
                   by_prepare(facts, "remove that file, or take its folder out of the library path, and install "
                                     "gpuvm's libraries")};
}

std::optional<Finding> diagnose_share_state(const GuestFacts& facts) {
    const auto unusable = [](std::string cause, std::string fix) {
        return Finding{codes::share_unusable, cannot_use_share, std::move(cause), std::move(fix)};
    };
    const std::string device = fmt::format("{} (or the file in {})", channel::default_device, channel::device_variable);
    switch (facts.cuda.share.value_or(ShareState::served)) {
    case ShareState::no_device:
        return unusable(device + " is missing",
                        by_prepare(facts, "shut the domain down, and start it again; if the device is still missing, "
                                          "install the boot script that makes it"));
    case ShareState::no_permission:
        return unusable("the login user may not open " + device,
                        "add that user to the guest's group gpuvm-share, and log in again");
    case ShareState::wrong_device:
        return unusable(device + " is not the device of a share",
                        "correct or unset that variable; if it is not set, restart the guest");
    case ShareState::service_down:
        return unusable("the host's service is down, or does not serve this share", check_the_service());
    case ShareState::other_version:
        return unusable("the guest's libraries are from another version of gpuvm than the host's service",
                        by_prepare(facts, "after an upgrade, restart gpuvm-share.service on the host; then install the "
                                          "host's version of the libraries"));
    case ShareState::served:
        break;
    }
    return std::nullopt;
}

Finding diagnose_empty_share(const GuestFacts& facts) {
    const auto& fault = facts.cuda.fault;
    if (fault && (fault->cuda_result != cuda_results::no_device || !facts.system.visible_devices)) {
        return diagnose_share_fault(facts, "starting CUDA", *fault);
    }
    if (facts.system.visible_devices) {
        return {codes::share_unusable, cannot_use_share,
                fmt::format("CUDA_VISIBLE_DEVICES is '{}'", *facts.system.visible_devices),
                "unset that variable in the guest"};
    }
    return {codes::share_unusable, cannot_use_share, "CUDA finds no GPU", check_the_service()};
}

std::optional<std::string> find_difference_from_share(const std::vector<protocol::CudaDevice>& seen,
                                                      const ExpectedShare& given) {
    if (seen.size() != given.gpus.size()) {
        return fmt::format("the number of GPUs is {} in CUDA, and {} in the share", seen.size(), given.gpus.size());
    }
    for (const PciAddress gpu : given.gpus) {
        const auto device = std::ranges::find_if(
            seen, [&](const protocol::CudaDevice& one) { return protocol::same_gpu(one.address, gpu); });
        if (device == seen.end()) {
            std::vector<PciAddress> addresses;
            std::ranges::transform(seen, std::back_inserter(addresses), &protocol::CudaDevice::address);
            return fmt::format("CUDA sees {}, and the share is of {}", join(addresses), join(given.gpus));
        }
        if (given.memory_bytes && !std::cmp_equal(device->memory_bytes, *given.memory_bytes)) {
            return fmt::format("CUDA sees {} bytes of memory on {}, and the share has {}", device->memory_bytes,
                               gpu.str(), *given.memory_bytes);
        }
    }
    return std::nullopt;
}

std::optional<Finding> compare_with_given(const std::vector<protocol::CudaDevice>& seen, const ExpectedShare& given) {
    const auto cause = find_difference_from_share(seen, given);
    if (!cause) {
        return std::nullopt;
    }
    return Finding{codes::share_unusable, "the guest sees another share than the host gave it", *cause,
                   "check that gpuvm has logged in to the right guest, and " + check_the_service()};
}

} // namespace

std::optional<Finding> find_share_fault(const GuestFacts& facts, const std::optional<ExpectedShare>& given) {
    if (given && given->awaits_restart) {
        return Finding{codes::share_unusable, cannot_use_share, "the domain got its share after it had started",
                       restart_domain};
    }
    if (auto finding = diagnose_share_library(facts)) {
        return finding;
    }
    if (auto finding = diagnose_share_state(facts)) {
        return finding;
    }
    if (facts.cuda.devices.empty()) {
        return diagnose_empty_share(facts);
    }
    return given ? compare_with_given(facts.cuda.devices, *given) : std::nullopt;
}

Finding unexpected_share(const GuestFacts& facts, bool has_attached_gpu) {
    if (has_attached_gpu) {
        return {codes::driver_missing, "the guest loads gpuvm's libcuda.so.1 in place of NVIDIA's",
                library_file(facts) + " reaches only a share, and the domain has a whole GPU",
                with_prepare_command(facts, "remove gpuvm's libraries from the guest, and install NVIDIA's driver")};
    }
    return {codes::share_unusable, "the domain has no share", "its guest has gpuvm's CUDA libraries, which need one",
            "give the domain a share with 'gpuvm share', and then shut it down and start it again"};
}

Finding diagnose_share_fault(const GuestFacts& facts, const std::string& what, const protocol::Fault& fault) {
    using protocol::FaultKind;
    const auto finding = [&](Code code, const char* happened, std::string fix) {
        return Finding{code, what + " " + happened, fault.message, std::move(fix)};
    };
    const std::string test_the_card = "test the card itself; on the host, run: " + gpuvm_command({"verify", "--local"});
    switch (fault.kind) {
    case FaultKind::no_library:
    case FaultKind::old_library:
    case FaultKind::crashed:
        return finding(fault.kind == FaultKind::crashed ? codes::worker_crashed : codes::share_unusable,
                       "failed in the guest's libraries", by_prepare(facts, "install gpuvm's libraries again"));
    case FaultKind::timed_out:
        return finding(codes::check_timeout, "hung",
                       "if other guests keep the card busy, pass a longer --check-timeout; otherwise " +
                           check_the_service());
    case FaultKind::cuda_error:
    case FaultKind::gpu_lost:
    case FaultKind::sharing_failed:
        break;
    default:
        Finding wrong_data = diagnose_fault({}, what, fault);
        wrong_data.fix = test_the_card;
        return wrong_data;
    }
    if (fault.cuda_result == cuda_results::out_of_memory) {
        return finding(codes::share_unusable, "found too little free memory in the share",
                       "stop the guest's other CUDA programs, or enlarge the share with the option --memory of 'gpuvm "
                       "share'; each process needs several hundred MiB for its context");
    }
    if (fault.cuda_result == cuda_results::ecc_uncorrectable) {
        return finding(codes::ecc_error, "hit an uncorrectable memory error", test_the_card);
    }
    return finding(codes::share_unusable, "failed on the share", check_the_service());
}

} // namespace gpuvm
