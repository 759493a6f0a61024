#pragma once

#include "gpuvm/sharing/lender.hpp"
#include "gpuvm/sharing/share_record.hpp"
#include "service/child.hpp"

namespace gpuvm::service::stream {

/// Returns a line that says which host a text with a cause and a fix is about.
[[nodiscard]] std::string about_lender(const std::string& lender, std::string_view text);

/// An ssh that runs `gpuvm-share stream` on the host that has a share's cards. It ends with this object.
class Login {
public:
    /// Throws `usage` for a `from` that is no URI of a lender, and `system-error`.
    explicit Login(const sharing::ShareRecord& record);

    [[nodiscard]] const std::string& host() const { return lender_.host; }
    /// Returns the socket that is ssh's input and output.
    [[nodiscard]] const Fd& connection() const { return child_.socket(); }

    /// Keeps the last line that ssh has printed. Call it now and then, since the pipe for that text is short.
    void read_errors();
    /// Tells the login that a child of the service has ended, which may be its ssh.
    void note_death(pid_t pid, int wait_status);
    /// Call this once the connection has ended. It returns why, with the fix, or nothing while ssh may still tell.
    [[nodiscard]] std::optional<std::string> explain_end(bool was_connected, Clock::time_point now);

private:
    sharing::Lender lender_;
    Pipe errors_;
    Child child_;
    std::string last_line_;
    std::optional<int> wait_status_;
    std::optional<Clock::time_point> ended_;
};

/// The body of `gpuvm-share login`, which becomes ssh. Throws `system-error`.
[[noreturn]] void run_login(std::vector<std::string> arguments);

} // namespace gpuvm::service::stream
