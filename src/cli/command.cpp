#include "cli/command.hpp"

namespace gpuvm::cli {

std::vector<CommandPtr> all_commands() {
    std::vector<CommandPtr> commands;
    for (auto* make : {list_command, show_command, topology_command, doctor_command, attach_command, detach_command,
                       verify_command, prepare_command, run_command, bind_command, unbind_command, render_command,
                       recover_command, quarantine_command, dump_host_command, guard_command, complete_command}) {
        commands.push_back(make());
    }
    return commands;
}

} // namespace gpuvm::cli
