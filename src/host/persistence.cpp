#include "gpuvm/host/persistence.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/process.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

Completed nvidia_smi(PciAddress gpu, const std::string& first, const std::string& second) {
    return run_program({{"nvidia-smi", "-i", gpu.str(), first, second}}, std::chrono::seconds(30));
}

} // namespace

Persistence read_persistence(PciAddress gpu) {
    const Completed query = nvidia_smi(gpu, "--query-gpu=persistence_mode", "--format=csv,noheader");
    const std::string_view answer = query.status == 0 ? trim(query.output) : "";
    if (answer == "Enabled") {
        return Persistence::on;
    }
    return answer == "Disabled" ? Persistence::off : Persistence::unknown;
}

void set_persistence(PciAddress gpu, bool on) {
    const Completed change = nvidia_smi(gpu, "-pm", on ? "1" : "0");
    if (change.status != 0) {
        throw Error(codes::bind_failed,
                    fmt::format("could not turn persistence mode {} for {}", on ? "on" : "off", gpu.str()),
                    change.status ? std::string(last_line(change.output + change.errors)) : "nvidia-smi did not answer",
                    fmt::format("try 'nvidia-smi -i {} -pm {}' by hand", gpu.str(), on ? 1 : 0));
    }
}

} // namespace gpuvm
