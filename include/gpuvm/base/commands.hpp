#pragma once

#include <string>
#include <vector>

/// Commands that a message tells the user to run. Each one works when it is pasted into the user's shell: its words
/// are quoted, and it reaches the same libvirt and the same state folder as the command that printed it.
namespace gpuvm {

/// How the user ran this command.
struct CommandContext {
    /// The libvirt URI. Without it, virsh would open qemu:///session for a user who is not root.
    std::string uri = "qemu:///system";
    /// The --connect, --config and --state-dir options that the user gave, with their values.
    std::vector<std::string> gpuvm_options = {};
};

/// `main` calls this once, before any other thread builds a message.
void set_command_context(CommandContext context);

/// gpuvm_command({"detach", "my vm"}) gives: gpuvm detach 'my vm'
[[nodiscard]] std::string gpuvm_command(const std::vector<std::string>& words);

/// virsh_command({"list", "--all"}) gives: virsh -c qemu:///system list --all
[[nodiscard]] std::string virsh_command(const std::vector<std::string>& words);

/// The word that names a domain to virsh. That is the UUID if virsh would read the name as the ID of another domain,
/// as a UUID or as an option.
[[nodiscard]] std::string virsh_domain(const std::string& name, const std::string& uuid);

} // namespace gpuvm
