#include "gpuvm/base/error.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/base/process/process.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/sharing/service_status.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::sharing {

void json_fields(JsonFields& fields, HostCard& card) {
    fields.required("address", card.address);
    fields.required("name", card.name);
    fields.required("uuid", card.uuid);
    fields.required("driver_version", card.driver_version);
    fields.required("cuda_version", card.cuda_version);
    fields.required("capability_major", card.capability_major);
    fields.required("capability_minor", card.capability_minor);
    fields.required("usable_bytes", card.usable_bytes);
    fields.required("free_bytes", card.free_bytes);
    fields.nullable("compute_load", card.compute_load);
    fields.nullable("memory_load", card.memory_load);
    fields.nullable("cores", card.cores);
    fields.nullable("highest_sm_mhz", card.highest_sm_mhz);
    fields.nullable("highest_memory_mhz", card.highest_memory_mhz);
    fields.nullable("memory_bus_bits", card.memory_bus_bits);
    fields.required("has_mig_on", card.has_mig_on);
    fields.required("admits_many", card.admits_many);
    fields.optional("pci_id", card.pci_id);
    fields.optional("pci_subsystem_id", card.pci_subsystem_id);
}

namespace {

/// Without persistence mode, NVML first starts each card, which takes seconds.
constexpr Duration nvml_time_limit = std::chrono::seconds(60);
/// A worker needs cuKernelGetParamInfo, which came with this CUDA and its driver.
constexpr int oldest_cuda = 12040;
constexpr int oldest_driver = 550;

/// An installation has the program in PREFIX/lib/gpuvm, and a build has it beside gpuvm.
Path find_service_program() {
    const Path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    for (const Path& program : {folder.parent_path() / "lib/gpuvm/gpuvm-share", folder / "gpuvm-share"}) {
        if (is_present(program)) {
            return program;
        }
    }
    throw Error(codes::not_shareable, "gpuvm cannot read the host's cards",
                "it was installed without its program gpuvm-share in lib/gpuvm", "install gpuvm again");
}

Error nvml_failure(std::string cause) {
    return {codes::not_shareable, "NVIDIA's management library does not show the host's cards", std::move(cause),
            "mend the host's NVIDIA driver until nvidia-smi lists the cards; run: nvidia-smi"};
}

} // namespace

std::string format_host_cards(const std::vector<HostCard>& cards) {
    return dump_json(Json{{"cards", to_json_value(cards)}}) + "\n";
}

std::vector<HostCard> read_host_cards() {
    const ProgramResult result = run_program({{find_service_program(), "cards"}}, nvml_time_limit);
    if (!result.status) {
        throw nvml_failure("it gave no answer within " + format_duration(nvml_time_limit));
    }
    if (result.status != 0) {
        const std::string_view reason = last_line(result.errors);
        throw nvml_failure(reason.empty() ? fmt::format("its reader ended with status {}", *result.status)
                                          : std::string(reason));
    }
    return parse_host_cards(result.output);
}

std::vector<HostCard> parse_host_cards(std::string_view text) {
    try {
        return field<std::vector<HostCard>>(parse_json_object(text), "cards");
    } catch (const JsonError& error) {
        throw nvml_failure(error.what());
    }
}

std::optional<std::string> why_not_shareable(const HostCard& card) {
    const auto branch = parse_number<int>(split(card.driver_version, '.').front());
    if (branch.value_or(0) < oldest_driver && card.cuda_version < oldest_cuda) {
        return fmt::format("the host's NVIDIA driver is {}, and sharing needs {} or later", card.driver_version,
                           oldest_driver);
    }
    if (card.has_mig_on) {
        return "the card has MIG on";
    }
    if (!card.admits_many) {
        return "the card's compute mode does not admit several processes";
    }
    if (card.usable_bytes == 0) {
        return "NVML does not measure the card's memory, so no limit could be enforced";
    }
    return std::nullopt;
}

std::uint64_t shareable_bytes(const HostCard& card) {
    constexpr std::uint64_t largest_reserve = std::uint64_t{1} << 30U;
    return card.usable_bytes - std::min(largest_reserve, card.usable_bytes / 16);
}

} // namespace gpuvm::sharing
