#pragma once

#include "gpuvm/protocol/check_info.hpp"

#include <set>

// The one place that defines the checks of `verify` and their metrics. The probe, the judge, baselines, the cards'
// records and the output all read it. docs/extending.md says how to add a check.

/// The key of every metric. A metric that several checks report is listed once, under the check that mainly uses it.
namespace gpuvm::metric {

using protocol::Unit;
using Integer = protocol::MetricKey<std::int64_t>;
using Real = protocol::MetricKey<double>;
using Flag = protocol::MetricKey<bool>;
using Text = protocol::MetricKey<std::string>;
using TextList = protocol::MetricKey<protocol::Names>;
using IntegerList = protocol::MetricKey<protocol::Numbers>;

// The metrics of guest-pci.

inline constexpr Text id{"id"};
inline constexpr Integer functions{"functions"};
inline constexpr Integer bars{"bars"};
inline constexpr Text driver{"driver"};

// The metrics of device-query.

inline constexpr Text name{"name"};
inline constexpr Text uuid{"uuid"};
inline constexpr Text compute_capability{"compute_capability"};
inline constexpr Integer sms{"sms"};
inline constexpr Integer cuda_cores{"cuda_cores"};
inline constexpr Integer memory_bytes{"memory_bytes", Unit::bytes};
inline constexpr TextList features{"features"};
inline constexpr Flag integrated{"integrated"};
inline constexpr Text compute_mode{"compute_mode"};
inline constexpr Text driver_version{"driver_version"};
inline constexpr Text cuda_version{"cuda_version"};
inline constexpr Flag mps{"mps"};
inline constexpr Flag mig{"mig"};
inline constexpr Integer mig_instances{"mig_instances"};
/// Under MIG, the share of the whole card's memory that the instance has, or that `memory` tested.
inline constexpr Real percent_of_card{"percent_of_card", Unit::percent};
inline constexpr Text virtualization{"virtualization"};
inline constexpr Text ecc_mode{"ecc_mode"};
inline constexpr Text mig_mode{"mig_mode"};
inline constexpr Text vbios_version{"vbios_version"};
inline constexpr Text confidential_mode{"confidential_mode"};

// The metrics of vector-add, unified-memory and memory.

inline constexpr Integer elements{"elements"};
inline constexpr Integer bytes{"bytes", Unit::bytes};
inline constexpr Real bandwidth_gb_s{"bandwidth_gb_s", Unit::gb_s};
inline constexpr Real peak_gb_s{"peak_gb_s", Unit::gb_s};
inline constexpr Real percent_of_peak{"percent_of_peak", Unit::percent};
/// The share of the CUDA device's memory that was tested. Under MIG, that device is one instance.
inline constexpr Real percent_of_memory{"percent_of_memory", Unit::percent};
inline constexpr Integer errors{"errors"};
inline constexpr TextList failing_offsets{"failing_offsets"};
inline constexpr Text failing_bits{"failing_bits"};

// The metrics of p2p.

/// "NVLink", "PCIe" or "loopback".
inline constexpr Text link{"link"};
inline constexpr Real copy_gb_s{"copy_gb_s", Unit::gb_s};
inline constexpr Real store_gb_s{"store_gb_s", Unit::gb_s};
inline constexpr Real latency_us{"latency_us", Unit::microseconds};
/// "checked", or "skipped: " and the reason.
inline constexpr Text ipc{"ipc"};

// The metrics of health.

inline constexpr Integer temperature_c{"temperature_c", Unit::celsius};
inline constexpr Integer slowdown_c{"slowdown_c", Unit::celsius};
inline constexpr Real power_w{"power_w", Unit::watts};
inline constexpr Real power_limit_w{"power_limit_w", Unit::watts};
inline constexpr TextList throttling{"throttling"};
inline constexpr Integer ecc_corrected{"ecc_corrected"};
inline constexpr Integer ecc_uncorrected{"ecc_uncorrected"};
inline constexpr Integer ecc_corrected_aggregate{"ecc_corrected_aggregate"};
inline constexpr Integer ecc_uncorrected_aggregate{"ecc_uncorrected_aggregate"};
inline constexpr Integer remapped_rows{"remapped_rows"};
inline constexpr Integer remapped_rows_uncorrected{"remapped_rows_uncorrected"};
inline constexpr Flag remap_failed{"remap_failed"};
inline constexpr Flag remap_pending{"remap_pending"};
inline constexpr Integer retired_pages{"retired_pages"};
inline constexpr Integer retired_pages_uncorrected{"retired_pages_uncorrected"};
inline constexpr Flag sram_threshold_exceeded{"sram_threshold_exceeded"};
inline constexpr Flag memory_unrepairable{"memory_unrepairable"};
inline constexpr Flag repair_pending{"repair_pending"};
inline constexpr Text recovery_action{"recovery_action"};
inline constexpr Flag inforom_valid{"inforom_valid"};
inline constexpr Flag licensed{"licensed"};
inline constexpr Integer pcie_replays{"pcie_replays"};
inline constexpr Integer nvlinks{"nvlinks"};
/// The remote end of each link: a GPU's address, "switch", "unknown", or "none" if there is no such link.
inline constexpr TextList nvlink_ends{"nvlink_ends"};
inline constexpr IntegerList nvlinks_down{"nvlinks_down"};
inline constexpr IntegerList xids{"xids"};
inline constexpr IntegerList xids_before{"xids_before"};
/// The time between the first and the last health reading.
inline constexpr Real watched_s{"watched_s", Unit::seconds};
/// The names of the metrics that the card or its driver does not support.
inline constexpr TextList skipped{"skipped"};
/// The names of the metrics that NVML failed to give, each with its error.
inline constexpr TextList unread{"unread"};

// The metrics of host-transfer.

inline constexpr Real to_gpu_gb_s{"to_gpu_gb_s", Unit::gb_s};
inline constexpr Real from_gpu_gb_s{"from_gpu_gb_s", Unit::gb_s};
/// The most that the PCIe link can carry.
inline constexpr Real link_gb_s{"link_gb_s", Unit::gb_s};
inline constexpr Real percent_of_link{"percent_of_link", Unit::percent};
inline constexpr Integer link_generation{"link_generation"};
inline constexpr Integer link_max_generation{"link_max_generation"};
inline constexpr Integer link_width{"link_width"};
inline constexpr Integer link_max_width{"link_max_width"};
inline constexpr Integer host_link_width{"host_link_width"};
inline constexpr Integer lanes_under_load{"lanes_under_load"};

// The metrics of compute.

inline constexpr Real fp32_gflops{"fp32_gflops", Unit::gflops};
inline constexpr Real fp64_gflops{"fp64_gflops", Unit::gflops};
inline constexpr Real int8_gops{"int8_gops", Unit::gops};
inline constexpr Real tensor_fp16_gflops{"tensor_fp16_gflops", Unit::gflops};
inline constexpr Real tensor_bf16_gflops{"tensor_bf16_gflops", Unit::gflops};
inline constexpr Real tensor_tf32_gflops{"tensor_tf32_gflops", Unit::gflops};
inline constexpr Real tensor_int8_gops{"tensor_int8_gops", Unit::gops};
inline constexpr Integer sms_tested{"sms_tested"};
inline constexpr IntegerList faulty_sms{"faulty_sms"};

// The metrics of concurrency.

inline constexpr Integer streams{"streams"};
inline constexpr Integer kernels_at_once{"kernels_at_once"};
inline constexpr Text second_process{"second_process"};

// The metrics of multi-gpu.

inline constexpr Integer ranks{"ranks"};
inline constexpr Text transport{"transport"};
inline constexpr Real all_reduce_gb_s{"all_reduce_gb_s", Unit::gb_s};
inline constexpr Real pi{"pi"};
inline constexpr Real monte_carlo_speedup{"monte_carlo_speedup"};
inline constexpr Integer qft_qubits{"qft_qubits"};
inline constexpr Integer qft_ranks{"qft_ranks"};
inline constexpr Real qft_speedup{"qft_speedup"};

// The metrics of burn.

/// The arithmetic that was run, such as "tensor_fp16".
inline constexpr Text load{"load"};
inline constexpr Real gflops{"gflops", Unit::gflops};
inline constexpr Real memory_gb_s{"memory_gb_s", Unit::gb_s};
inline constexpr Integer sm_mhz{"sm_mhz", Unit::mhz};
inline constexpr Integer max_sm_mhz{"max_sm_mhz", Unit::mhz};
/// The share of the time in which the card's protection held the clock at half or less.
inline constexpr Real percent_slowed{"percent_slowed", Unit::percent};
inline constexpr Real percent_of_power_limit{"percent_of_power_limit", Unit::percent};
/// In a sample, the time since the check started.
inline constexpr Real seconds{"seconds", Unit::seconds};

// The metrics of --require and --baseline.

inline constexpr Text requirement{"requirement"};
/// How many rates were compared with the baseline.
inline constexpr Integer rates{"rates"};
inline constexpr Real tolerance{"tolerance", Unit::percent};

} // namespace gpuvm::metric

namespace gpuvm::protocol {

/// The checks, in the order in which the output lists them.
enum class Check {
    guest_pci,
    device_query,
    vector_add,
    p2p,
    health,
    memory,
    host_transfer,
    compute,
    concurrency,
    unified_memory,
    multi_gpu,
    burn,
};

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
/// Defines each check. The compiler reports a check that has no case here. Other code calls `info_of`.
[[nodiscard]] constexpr CheckInfo define_check(Check check) {
    switch (check) {
    case Check::guest_pci:
        return {.name = "guest-pci",
                .summary = "each GPU is on the PCI bus, with its BARs and its driver",
                .level = Level::quick,
                .stage = Stage::discovery,
                .needs_cuda = false,
                .display = {{"", metric::id},
                            {"functions: ", metric::functions},
                            {"BARs: ", metric::bars},
                            {"on ", metric::driver}}};
    case Check::device_query:
        return {.name = "device-query",
                .summary = "CUDA can use the GPU; lists the GPU's properties",
                .level = Level::quick,
                .display = {{"", metric::name},
                            {"capability ", metric::compute_capability},
                            {"", metric::sms, " SMs"},
                            {"", metric::cuda_cores, " cores"},
                            {"", metric::memory_bytes},
                            on_new_line({"driver ", metric::driver_version}),
                            {"CUDA up to ", metric::cuda_version},
                            {"", metric::compute_mode, " mode"},
                            {"MPS ", metric::mps},
                            {"MIG ", metric::mig},
                            on_new_line({"ECC ", metric::ecc_mode}),
                            {"confidential mode ", metric::confidential_mode},
                            {"VBIOS ", metric::vbios_version},
                            {"virtualization: ", metric::virtualization},
                            on_new_line({"", metric::features}),
                            on_new_line({"", metric::uuid})}};
    case Check::vector_add:
        return {.name = "vector-add",
                .summary = "kernels run and give exact sums; measures memory bandwidth",
                .level = Level::quick,
                .rates = {metric::bandwidth_gb_s},
                .display = {{"", metric::elements, " sums"},
                            {"", metric::bandwidth_gb_s},
                            {"", metric::percent_of_peak, " of peak"}}};
    case Check::p2p:
        return {.name = "p2p",
                .summary = "data reaches every other GPU intact; measures bandwidth and latency",
                .level = Level::quick,
                .scope = Scope::each_pair,
                .stage = Stage::between_gpus,
                .uses_second_process = true,
                .wrong_result = FaultKind::p2p_corrupt,
                .rates = {metric::copy_gb_s, metric::store_gb_s},
                .route = metric::link,
                .display = {{"", metric::link},
                            {"copies ", metric::copy_gb_s},
                            {"stores ", metric::store_gb_s},
                            {"loads ", metric::latency_us},
                            {"IPC ", metric::ipc}}};
    case Check::health:
        return {.name = "health",
                .summary = "NVML and the kernel's log show no sign of a bad card",
                .level = Level::quick,
                .stage = Stage::final_readings,
                .needs_cuda = false,
                .display = {{"", metric::temperature_c},
                            {"", metric::power_w},
                            {"ECC errors: ", metric::ecc_uncorrected},
                            {"remapped rows: ", metric::remapped_rows},
                            {"retired pages: ", metric::retired_pages}}};
    case Check::memory:
        return {.name = "memory",
                .summary = "nearly all free memory holds three test patterns without errors",
                .level = Level::standard,
                .needs_idle_gpu = true,
                .wrong_result = FaultKind::memory_corrupt,
                .rates = {metric::bandwidth_gb_s},
                .display = {{"", metric::bytes},
                            {"", metric::percent_of_memory, " of the card"},
                            {"", metric::percent_of_card, " of the card"},
                            {"", metric::bandwidth_gb_s},
                            {"", metric::percent_of_peak, " of peak"}}};
    case Check::host_transfer:
        return {.name = "host-transfer",
                .summary = "copies to and from the GPU are intact, and as fast as the link allows",
                .level = Level::standard,
                .stage = Stage::serial,
                .wrong_result = FaultKind::transfer_corrupt,
                .rates = {metric::to_gpu_gb_s, metric::from_gpu_gb_s},
                .rates_depend_on_host = true,
                .display = {{"to the GPU ", metric::to_gpu_gb_s},
                            {"back ", metric::from_gpu_gb_s},
                            {"the link carries ", metric::link_gb_s}}};
    case Check::compute:
        return {.name = "compute",
                .summary = "FP32, FP64, int8 and tensor results are exact on every SM",
                .level = Level::standard,
                .rates = {metric::fp32_gflops, metric::fp64_gflops, metric::int8_gops, metric::tensor_fp16_gflops,
                          metric::tensor_bf16_gflops, metric::tensor_tf32_gflops, metric::tensor_int8_gops},
                .display = {{"", metric::sms_tested, " SMs"},
                            {"FP32 ", metric::fp32_gflops},
                            {"FP64 ", metric::fp64_gflops},
                            {"int8 ", metric::int8_gops},
                            on_new_line({"tensor FP16 ", metric::tensor_fp16_gflops}),
                            {"BF16 ", metric::tensor_bf16_gflops},
                            {"TF32 ", metric::tensor_tf32_gflops},
                            {"int8 ", metric::tensor_int8_gops}}};
    case Check::concurrency:
        return {.name = "concurrency",
                .summary = "kernels run at the same time, and two processes can share the GPU",
                .level = Level::standard,
                .uses_second_process = true,
                .display = {{"", metric::kernels_at_once, " kernels at once"},
                            {"a second process ", metric::second_process}}};
    case Check::unified_memory:
        return {.name = "unified-memory",
                .summary = "the CPU and the GPU share managed memory",
                .level = Level::standard,
                .needs_feature =
                    RequiredFeature{Feature::unified_memory, "the driver offers no managed memory on this GPU"},
                .display = {{"", metric::elements, " sums"}}};
    case Check::multi_gpu:
        return {.name = "multi-gpu",
                .summary = "three computations across all GPUs give the right results",
                .level = Level::standard,
                .scope = Scope::all_gpus,
                .stage = Stage::between_gpus,
                .rates = {metric::all_reduce_gb_s},
                .route = metric::transport,
                .display = {{"", metric::ranks, " ranks"},
                            {"copies: ", metric::transport},
                            {"all-reduce ", metric::all_reduce_gb_s},
                            on_new_line({"Monte Carlo speed-up ", metric::monte_carlo_speedup}),
                            {"QFT of ", metric::qft_qubits, " qubits"},
                            {"speed-up ", metric::qft_speedup}}};
    case Check::burn:
        return {.name = "burn",
                .summary = "results stay exact under full load; measures power, clocks and heat",
                .level = Level::stress,
                .stage = Stage::full_load,
                .needs_idle_gpu = true,
                .runs_for_duration = true,
                .rates = {metric::gflops},
                .display = {{"", metric::gflops},
                            {"", metric::power_w},
                            {"", metric::percent_of_power_limit, " of the limit"},
                            {"up to ", metric::temperature_c},
                            {"down to ", metric::sm_mhz}}};
    }
    return {};
}
#pragma GCC diagnostic pop

inline constexpr std::size_t check_count = [] {
    std::size_t count = 0;
    while (!define_check(static_cast<Check>(count)).name.empty()) {
        ++count;
    }
    return count;
}();

/// Returns the description of every check, in the order of the enumeration.
[[nodiscard]] std::span<const CheckInfo> all_checks();
[[nodiscard]] const CheckInfo& info_of(Check check);
[[nodiscard]] std::string_view name_of(Check check);
[[nodiscard]] std::optional<Check> check_named(std::string_view name);

[[nodiscard]] std::string_view name_of(Level level);
/// Returns the checks that a level runs.
[[nodiscard]] std::set<Check> checks_in_level(Level level);

} // namespace gpuvm::protocol
