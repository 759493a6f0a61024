#pragma once

#include "gpuvm/base/job_id.hpp"
#include "gpuvm/guest/visit.hpp"
#include "gpuvm/transfer/copy.hpp"

namespace gpuvm {

/// The job's folder in its guest, below the home folder.
inline constexpr std::string_view work_folder = "gpuvm-job";

/// The way into a job's guest: its key, and one SSH connection that all its steps share.
class GuestLink {
public:
    /// Makes the job's folder on the host, and a key in it unless the command line names one.
    GuestLink(JobId id, const VisitOptions& options);

    [[nodiscard]] const std::string& user() const { return user_; }
    /// That of the job's own key.
    [[nodiscard]] const std::optional<std::string>& public_key() const { return public_key_; }

    /// Waits for the guest, gives the key to its agent if it has one, and logs in.
    void open(const virt::Domain& domain, Duration boot_timeout);

    [[nodiscard]] const std::optional<GuestAddress>& address() const { return address_; }
    [[nodiscard]] Program shell(const std::string& command = "sh -s") const;
    [[nodiscard]] FarFolder work() const;
    /// For a person to type.
    [[nodiscard]] std::string login_command() const;

private:
    [[nodiscard]] Program ssh_to(const std::string& host, Sharing role, const std::string& command) const;
    void make_key();

    JobId id_;
    SshSettings ssh_;
    std::string user_;
    std::optional<std::string> public_key_;
    std::optional<GuestAddress> address_;
    std::optional<RemoteScript> master_;
};

} // namespace gpuvm
