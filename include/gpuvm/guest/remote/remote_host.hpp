#pragma once

#include "gpuvm/guest/remote/uri.hpp"
#include "gpuvm/guest/transfer/copy.hpp"

namespace gpuvm {

/// Another host with gpuvm on it: one SSH connection, and a private folder there that lasts as long as that does.
class RemoteHost {
public:
    /// The user's own StrictHostKeyChecking applies, and ssh never asks.
    /// Throws `libvirt-unreachable`, or `remote-outdated` unless its gpuvm is of this release or a later one.
    RemoteHost(SshSettings ssh, const std::string& release);

    /// The path of a file in that folder.
    [[nodiscard]] std::string path_of(const std::string& name) const { return folder_ + "/" + name; }
    void put(const std::string& name, std::string_view contents) const;
    /// Empty if there is no such file. Throws `libvirt-unreachable` if the connection is lost.
    [[nodiscard]] std::optional<std::string> get(const std::string& name) const;
    /// Its gpuvm's working folder, which takes a job's inputs.
    [[nodiscard]] RemoteFolder work() const { return subfolder("work"); }
    /// The folder for a job's results. It starts empty, so all that is there later comes from the job.
    [[nodiscard]] RemoteFolder results() const { return subfolder("results"); }

    /// Starts gpuvm there. A nudge is a signal to it. The end of the login is a signal, and then a second one.
    [[nodiscard]] RemoteScript start(const std::vector<std::string>& arguments,
                                     const std::map<std::string, std::string>& environment) const;
    /// The error for a connection that ends too early.
    [[nodiscard]] Error lost_connection() const;

private:
    /// For the connection's socket.
    class LocalFolder {
    public:
        LocalFolder();

        [[nodiscard]] Path socket() const { return Path(path_) / "ssh"; }

    private:
        std::string path_ = "/tmp/gpuvm-ssh.XXXXXX";
        /// Removes the folder when its input ends, and so also after a SIGKILL of gpuvm.
        std::optional<Process> remover_;
    };

    [[nodiscard]] Program shell(Sharing role, const std::string& command) const;
    [[nodiscard]] const std::string& host() const { return ssh_.login.address.value(); }
    [[nodiscard]] RemoteFolder subfolder(const std::string& name) const;
    [[nodiscard]] Error login_error(std::string_view errors) const;
    void read_handshake(const std::string& release);

    SshSettings ssh_;
    LocalFolder local_;
    std::optional<RemoteScript> master_;
    std::string folder_;
    std::string program_;
};

} // namespace gpuvm
