#include "gpuvm/host/persistence.hpp"

#include "gpuvm/base/text.hpp"

namespace gpuvm {

ProgramResult nvidia_smi(PciAddress gpu, const std::string& first, const std::string& second) {
    return run_program({{"nvidia-smi", "-i", gpu.str(), first, second}}, std::chrono::seconds(30));
}

Persistence read_persistence(PciAddress gpu) {
    const ProgramResult query = nvidia_smi(gpu, "--query-gpu=persistence_mode", "--format=csv,noheader");
    const std::string_view answer = query.status == 0 ? trim(query.output) : "";
    if (answer == "Enabled") {
        return Persistence::on;
    }
    return answer == "Disabled" ? Persistence::off : Persistence::unknown;
}

} // namespace gpuvm
