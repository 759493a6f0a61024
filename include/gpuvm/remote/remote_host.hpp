#pragma once

#include "gpuvm/remote/uri.hpp"
#include "gpuvm/transfer/copy.hpp"

namespace gpuvm {

/// Another host with gpuvm on it: one SSH connection, and a private folder there that lasts as long as that does.
class RemoteHost {
public:
    /// Throws `libvirt-unreachable`, or `remote-outdated` unless its gpuvm is of this release or a later one.
    RemoteHost(SshSettings ssh, const std::string& release);

    /// The path of a file in that folder.
    [[nodiscard]] std::string path_of(const std::string& name) const { return folder_ + "/" + name; }
    void put(const std::string& name, std::string_view contents) const;
    /// Empty if there is no such file.
    [[nodiscard]] std::optional<std::string> get(const std::string& name) const;
    /// Its gpuvm's working folder.
    [[nodiscard]] FarFolder work() const;

    /// Runs gpuvm there, passes its output on, and returns its status. A request to stop is passed on too, and so is
    /// the loss of the connection.
    [[nodiscard]] int run(const std::vector<std::string>& arguments,
                          const std::map<std::string, std::string>& environment) const;

private:
    /// For the connection's socket.
    class LocalFolder {
    public:
        LocalFolder();
        LocalFolder(const LocalFolder&) = delete;
        LocalFolder& operator=(const LocalFolder&) = delete;
        ~LocalFolder();

        [[nodiscard]] Path socket() const { return Path(path_) / "ssh"; }

    private:
        std::string path_ = "/tmp/gpuvm-ssh.XXXXXX";
    };

    [[nodiscard]] Program shell(Sharing role, const std::string& command) const;
    [[nodiscard]] const std::string& host() const { return ssh_.login.address.value(); }
    void take_greeting(const std::string& release);

    SshSettings ssh_;
    std::vector<std::string> key_options_;
    LocalFolder local_;
    std::optional<RemoteScript> master_;
    std::string folder_;
    std::string program_;
};

} // namespace gpuvm
