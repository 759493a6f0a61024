#pragma once

#include "gpuvm/base/job_id.hpp"
#include "gpuvm/domain/job_mark.hpp"
#include "gpuvm/guest/connect.hpp"
#include "gpuvm/guest/transfer/copy.hpp"

namespace gpuvm {

/// The job's folder in its guest, below the home folder.
inline constexpr std::string_view work_folder = "gpuvm-job";

/// The way into a job's guest: its keys, and one SSH connection that all its steps share. Nothing is sent through a
/// connection before the machine at its end has shown its mark.
class GuestConnection {
public:
    /// Makes the job's folder on the host, and keys in it unless the command line names one.
    GuestConnection(JobId id, const ConnectOptions& options);

    [[nodiscard]] const std::string& user() const { return user_; }
    /// Those of the job's own keys.
    [[nodiscard]] const std::vector<std::string>& public_keys() const { return public_keys_; }

    /// Waits for the guest, gives the keys to its agent if it has one, and logs in. Throws `wrong-guest` if only
    /// another machine answers.
    void open(const virt::Domain& domain, Duration boot_timeout);

    [[nodiscard]] const std::optional<GuestAddress>& address() const { return address_; }
    /// Runs the command through the shared connection. If that was lost, this logs in again first, and throws
    /// `guest-unreachable` or `wrong-guest` if the same guest does not answer.
    [[nodiscard]] Program shell(const std::string& command = "sh -s") const;
    [[nodiscard]] RemoteFolder work() const;
    /// For a person to type.
    [[nodiscard]] std::string login_command() const;

    /// Ends the guest's processes that use NVIDIA's cards, and unloads the driver. True if no driver has a card
    /// afterwards. False, with nothing done, unless the machine has shown this job's mark and is still connected.
    [[nodiscard]] bool unload_driver(Duration limit) const noexcept;

private:
    /// The shared connection, and what the machine at its end has shown.
    struct Master {
        explicit Master(const Program& shell) : script(shell, print_job_marks) {}

        RemoteScript script;
        Mark mark = Mark::none;
        /// Until the mark has been judged, nothing may use the connection.
        bool is_accepted = false;
    };

    void make_keys();
    [[nodiscard]] Path socket() const { return id_.folder() / "ssh"; }
    [[nodiscard]] Path known_hosts() const { return id_.folder() / "known_hosts"; }
    [[nodiscard]] Program master_shell(const std::string& host) const;
    /// Replaces the shared connection, and reads the machine's mark.
    [[nodiscard]] Session connect(const Program& shell, Duration answer_timeout) const;
    /// Accepts the shared connection if the job may use the machine at its end. Else closes it, and returns
    /// `wrong-guest`.
    [[nodiscard]] std::optional<Error> check_identity(const std::string& host) const;
    void reconnect() const;
    void prepare_guest();

    JobId id_;
    SshSettings ssh_;
    std::string user_;
    /// The private keys that a login tries.
    std::vector<std::string> identities_;
    std::vector<std::string> public_keys_;
    std::optional<GuestAddress> address_;
    /// False for a machine without a mark, which only --address can name.
    bool has_job_mark_ = false;
    mutable std::optional<Master> master_;
};

} // namespace gpuvm
