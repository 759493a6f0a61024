#include "gpuvm/verify/diagnosis.hpp"

#include "gpuvm/nvidia/start_failures.hpp"
#include "gpuvm/protocol/cuda_results.hpp"
#include "verify/diagnosis/fabric.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

using protocol::FaultKind;
namespace results = cuda_results;

constexpr const char* check_power = "reboot the host, and check the card's power, cooling and seating";

Finding driver_version_mismatch(const GuestFacts& facts, const protocol::Fault& fault) {
    const auto& module = facts.system.modules.version;
    const auto& library = facts.cuda.library_version;
    return {codes::driver_mismatch, "libcuda.so.1 does not match the kernel module",
            fault.message + (module ? "; the module is " + *module : "") +
                (library ? "; the library is " + *library : ""),
            "reboot after a driver upgrade, and take any cuda-compat folder off the library path"};
}

Finding cuda_error(const GuestFacts& facts, const std::string& what, const protocol::Fault& fault) {
    Finding finding{codes::cuda_error, what + " failed", fault.message,
                    std::string(reset_gpu) + "; if the error returns, try another driver release or another card"};
    switch (fault.cuda_result) {
    case results::stub_library:
        return {codes::driver_missing, "libcuda.so.1 is the CUDA toolkit's stub", fault.message,
                "take the toolkit's stubs folder off the library path, and install NVIDIA's driver"};
    case results::jit_missing:
        return {codes::driver_missing, "the driver's PTX compiler is missing", fault.message,
                "install libnvidia-ptxjitcompiler.so.1 from the same driver release"};
    case results::invalid_ptx: // Drivers said this for PTX that is too new, until there was a code for it.
        finding.fix = "reinstall NVIDIA's driver; if it still refuses the kernels, report that to gpuvm";
        return facts.cuda.version < protocol::Version{11, 1} ? driver_too_old(facts, "the kernels", fault.message)
                                                             : finding;
    case results::ptx_too_new:
        return driver_too_old(facts, "the kernels", fault.message);
    case results::system_not_ready:
        return diagnose_fabric(facts, fault.message);
    case results::driver_mismatch:
    case results::compatibility_unsupported:
        return driver_version_mismatch(facts, fault);
    case results::ecc_uncorrectable:
        return {codes::ecc_error, what + " met an uncorrectable memory error", fault.message,
                "reset the GPU or restart the guest; if it returns, take the card out of service"};
    case results::out_of_memory:
    case results::device_unavailable:
        finding.fix = "stop the other processes that use the GPU, and see its compute mode in nvidia-smi";
        return finding;
    case results::operating_system:
        finding.fix = "see that this user may open /dev/nvidia*, and that no sandbox or ulimit is in the way";
        return finding;
    default:
        if (fault.cuda_result >= results::mps_connection_failed &&
            fault.cuda_result <= results::mps_client_terminated) {
            finding.fix = "restart the MPS daemon for this user, or stop it and unset CUDA_MPS_PIPE_DIRECTORY";
        }
        return finding;
    }
}

} // namespace

Finding driver_too_old(const GuestFacts& facts, const std::string& purpose, const std::string& cause) {
    return {codes::driver_too_old, "NVIDIA's driver is too old for " + purpose,
            cause + (facts.cuda.version ? "; it serves CUDA up to " + facts.cuda.version->str() : ""),
            "install a newer branch of the driver there, and reboot"};
}

Finding lost_gpu(const std::string& name, const std::string& cause) {
    return {codes::gpu_lost, name + " has fallen off the bus", cause, check_power};
}

Finding with_driver_message(Finding finding, const protocol::KernelMessages& log, PciAddress gpu) {
    if (const auto words = log ? nvidia::last_words(*log, gpu) : std::nullopt) {
        finding.cause += fmt::format("; the driver says \"{}\"", *words);
    }
    return finding;
}

Finding diagnose_fault(const GuestFacts& facts, const std::string& what, const protocol::Fault& fault) {
    const auto finding = [&](Code code, const char* happened, std::string fix) {
        return Finding{code, what + " " + happened, fault.message, std::move(fix)};
    };
    const std::string retire = std::string(retire_card) + ", and see 'nvidia-smi -q -d ECC' and the Xid lines in dmesg";
    switch (fault.kind) {
    case FaultKind::no_library:
        return finding(codes::driver_missing, "could not use the driver", install_driver);
    case FaultKind::old_library:
        return driver_too_old(facts, "the checks", fault.message);
    case FaultKind::wrong_result:
        return finding(codes::wrong_result, "gave a wrong result", retire);
    case FaultKind::memory_corrupt:
        return finding(codes::memory_corrupt, "found memory that does not hold its data", retire);
    case FaultKind::sm_faulty:
        return finding(codes::sm_faulty, "found an SM that miscalculates", retire_card);
    case FaultKind::transfer_corrupt:
        return finding(codes::transfer_corrupt, "lost or changed data",
                       "look for AER and IOMMU faults in the host's dmesg, and reseat the card and its riser");
    case FaultKind::p2p_corrupt:
        return finding(codes::p2p_corrupt, "lost or changed data",
                       "check ACS and the IOMMU on the host; until then keep peer access off (NCCL_P2P_DISABLE=1)");
    case FaultKind::no_overlap:
        return finding(codes::no_overlap, "could not run two kernels at once",
                       "stop any profiler or debugger there, and unset its CUDA_ variables");
    case FaultKind::sharing_failed:
        return finding(codes::sharing_failed, "found that the GPU does not follow its compute mode",
                       "see 'nvidia-smi -q -d COMPUTE,MEMORY' there, and whether MPS is running");
    case FaultKind::gpu_lost:
        return finding(codes::gpu_lost, "found that the GPU has fallen off the bus", check_power);
    case FaultKind::crashed:
        return finding(codes::worker_crashed, "crashed", "see that machine's dmesg, and reinstall the driver");
    case FaultKind::timed_out:
        return finding(codes::check_timeout, "hung",
                       "on a slow guest, raise --check-timeout; otherwise " + std::string(reset_gpu));
    case FaultKind::cuda_error:
        break;
    }
    return cuda_error(facts, what, fault);
}

} // namespace gpuvm
