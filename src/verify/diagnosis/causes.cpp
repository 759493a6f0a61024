#include "verify/diagnosis/causes.hpp"

#include "gpuvm/base/ranges.hpp"

#include <array>

namespace gpuvm {
namespace {

constexpr std::array machine_wide_codes{codes::driver_missing,  codes::nouveau,        codes::secure_boot,
                                        codes::uvm_failed,      codes::driver_too_old, codes::driver_mismatch,
                                        codes::fabric_not_ready};
/// The faults of a card, from the deepest cause on. Each can show up as any later one, or as wrong data or no result.
constexpr std::array card_fault_codes{codes::gpu_lost,     codes::ecc_error, codes::memory_corrupt,  codes::sm_faulty,
                                      codes::reset_needed, codes::xid_error, codes::transfer_corrupt};
constexpr std::array wrong_data_codes{codes::wrong_result, codes::p2p_corrupt, codes::transfer_corrupt};
constexpr std::array no_result_codes{codes::cuda_error, codes::worker_crashed, codes::check_timeout,
                                     codes::sharing_failed};

bool takes_all_gpus(const CheckResult& check) {
    return check.info() != nullptr && check.info()->scope == protocol::Scope::all_gpus;
}

/// Returns a key that sorts causes before their effects.
std::pair<std::ptrdiff_t, int> cause_rank(const CheckResult& check) {
    const Code code = check.failure->code;
    const int gpu_scope = takes_all_gpus(check) ? 2 : (check.peer ? 1 : 0);
    if (has(machine_wide_codes, code) && !check.gpu) {
        return {-1, gpu_scope};
    }
    return {std::find(card_fault_codes.begin(), card_fault_codes.end(), code) - card_fault_codes.begin(), gpu_scope};
}

bool shares_a_gpu(const CheckResult& cause, const CheckResult& effect) {
    const auto took_part = [&](const GpuName& gpu) { return gpu && (gpu == effect.gpu || gpu == effect.peer); };
    return took_part(cause.gpu) || took_part(cause.peer) || (takes_all_gpus(effect) && !effect.loopback);
}

bool explains(const CheckResult& cause, const CheckResult& effect) {
    const Code root = cause.failure->code;
    const Code symptom = effect.failure->code;
    if (cause.failure == effect.failure ||
        (root == symptom && (has(machine_wide_codes, root) || root == codes::p2p_corrupt))) {
        return true;
    }
    if (!shares_a_gpu(cause, effect)) {
        return false;
    }
    const bool is_wrong_data = has(wrong_data_codes, symptom);
    const bool is_no_result = has(no_result_codes, symptom);
    if (root == symptom) {
        return is_wrong_data || is_no_result || has(card_fault_codes, symptom);
    }
    if (root == codes::gpu_lost || root == codes::ecc_error) {
        return is_wrong_data || is_no_result || has(card_fault_codes, symptom);
    }
    if (root == codes::xid_error || root == codes::reset_needed) {
        return is_wrong_data || is_no_result;
    }
    if (root == codes::sharing_failed) {
        return symptom == codes::cuda_error && effect.is_between_gpus() && effect.info()->uses_second_process;
    }
    // A GPU that gives wrong results alone also does so with its peers, and what fails between two GPUs also fails
    // among all.
    const bool spreads = root == codes::wrong_result ? !cause.peer : takes_all_gpus(effect);
    return is_wrong_data && (has(card_fault_codes, root) || (has(wrong_data_codes, root) && spreads));
}

} // namespace

bool is_machine_wide(Code code) {
    return has(machine_wide_codes, code);
}

void link_failures_to_causes(std::vector<CheckResult>& checks) {
    std::vector<std::size_t> failed;
    for (std::size_t index = 0; index < checks.size(); ++index) {
        if (checks[index].failure) {
            failed.push_back(index);
        }
    }
    std::stable_sort(failed.begin(), failed.end(),
                     [&](std::size_t a, std::size_t b) { return cause_rank(checks[a]) < cause_rank(checks[b]); });
    std::vector<std::size_t> roots;
    for (const std::size_t index : failed) {
        const auto root = std::find_if(roots.begin(), roots.end(),
                                       [&](std::size_t cause) { return explains(checks[cause], checks[index]); });
        if (root != roots.end()) {
            checks[index].explained_by = *root;
        } else {
            roots.push_back(index);
        }
    }
}

} // namespace gpuvm
