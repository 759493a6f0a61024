#pragma once

#include "gpuvm/base/process/process.hpp"
#include "gpuvm/guest/ssh/login.hpp"

/// The OpenSSH client.
namespace gpuvm {

struct SshSettings {
    Login login;
    /// As ssh's -F and -o.
    std::optional<std::string> config_file = {};
    std::vector<std::string> options = {};
};

/// ssh options that make it keep a domain's host key in this file, and look in no other.
[[nodiscard]] std::vector<std::string> known_hosts_options(const std::string& uuid, const Path& file);

/// A domain's host keys, in a temporary file where ssh can read them and add to them whoever it runs as.
class KnownHosts {
public:
    KnownHosts(std::string uuid, std::string_view keys);
    KnownHosts(const KnownHosts&) = delete;
    KnownHosts& operator=(const KnownHosts&) = delete;
    ~KnownHosts();

    [[nodiscard]] std::vector<std::string> options() const;
    [[nodiscard]] std::string keys() const;

private:
    std::string uuid_;
    std::string path_ = "/tmp/gpuvm-known-hosts.XXXXXX";
    Fd file_;
};

/// ssh options for a host that is no domain: the user's own known_hosts, and an unknown key is accepted where ssh would
/// have asked.
[[nodiscard]] std::vector<std::string> host_key_options(const SshSettings& settings, const std::string& host);

enum class Sharing { master, client };

/// Those options, and what makes several logins share the connection of the first, through this socket.
[[nodiscard]] std::vector<std::string> sharing_options(std::vector<std::string> options, Sharing role,
                                                       const Path& socket);

/// Runs the command on the host. Under sudo, ssh runs as the caller. The user's options win over `host_key_options`.
[[nodiscard]] Program ssh_shell(const SshSettings& settings, const std::string& host,
                                const std::vector<std::string>& host_key_options, const std::string& command = "sh -s");

/// Leads to the host's `sh -s`, and shares that connection through the socket, whatever the user's options say.
[[nodiscard]] Program ssh_master(const SshSettings& settings, const std::string& host,
                                 const std::vector<std::string>& host_key_options, const Path& socket);

/// Whether an ssh_master() still listens on the socket.
[[nodiscard]] bool is_master_running(const Path& socket);

/// Runs the command through the connection of an ssh_master(). It fails if that is gone, and never opens one of its
/// own.
[[nodiscard]] Program ssh_through_master(SshSettings settings, const std::string& host, const Path& socket,
                                         const std::string& command = "sh -s");

/// That result of ssh_shell(), made to log in anew even if the user's options would share an open connection.
[[nodiscard]] Program without_connection_sharing(Program shell);

/// A command that becomes the program. Sent as part of a script, it shows no variable's value in a list of processes.
[[nodiscard]] std::string shell_command(const std::map<std::string, std::string>& environment,
                                        const std::string& program, const std::vector<std::string>& arguments);

/// Sends the last of a process's input, and returns its status.
[[nodiscard]] int finish_sending(Process& receiver, std::string_view rest = {});

enum class SshFailure { not_up_yet, denied, host_key, other };

/// From what ssh printed before it exited with 255.
[[nodiscard]] SshFailure classify_ssh_failure(std::string_view errors);

} // namespace gpuvm
