#pragma once

#include <string>
#include <vector>

/// Commands that a message tells the user to run. Each one works when it is pasted into the user's shell: its words
/// are quoted, and it reaches the same libvirt and the same state folder as the command that printed it.
namespace gpuvm {

/// The connection and the options with which the user ran gpuvm.
struct CommandContext {
    /// The libvirt URI. Without it, virsh would open qemu:///session for a user who is not root.
    std::string uri = "qemu:///system";
    /// The options that each printed gpuvm command repeats, such as --connect and --state-dir, with their values.
    std::vector<std::string> gpuvm_options = {};
};

/// Sets the context of all printed commands. `main` calls it once, before any other thread builds a message.
void set_command_context(CommandContext context);

/// Returns a gpuvm command line with the context's options added, before any "--".
/// gpuvm_command({"detach", "my vm"}) gives: gpuvm detach 'my vm'
[[nodiscard]] std::string gpuvm_command(const std::vector<std::string>& words);

/// Returns a virsh command line for the context's URI.
/// virsh_command({"list", "--all"}) gives: virsh -c qemu:///system list --all
[[nodiscard]] std::string virsh_command(const std::vector<std::string>& words);

/// Returns false if virsh would read the name as the ID of another domain, as a UUID or as an option.
[[nodiscard]] bool virsh_reads_as_name(const std::string& name);

/// Returns the word that names a domain to virsh: its name, or its UUID if virsh would misread the name.
[[nodiscard]] std::string virsh_domain(const std::string& name, const std::string& uuid);

/// Returns the word that names a domain to gpuvm. That is the UUID if the name would be read as an option, or has
/// characters that a message cannot show.
[[nodiscard]] std::string gpuvm_domain(const std::string& name, const std::string& uuid);

} // namespace gpuvm
