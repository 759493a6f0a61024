#pragma once

#include "gpuvm/guest/probe_session.hpp"
#include "gpuvm/guest/ssh/delimited_reader.hpp"

namespace gpuvm {

/// A shell script that runs on another machine, with nothing on its standard input. Its output comes without the
/// chatter of login scripts, and its status is never taken for ssh's own. It has ended when it says so, even if a
/// process that it left behind holds its streams. The login lasts as long as this object.
class RemoteScript {
public:
    /// `shell` leads to that machine's `sh -s`.
    RemoteScript(const Program& shell, std::string_view script);
    RemoteScript(const RemoteScript&) = delete;
    RemoteScript& operator=(const RemoteScript&) = delete;
    ~RemoteScript() { process_.terminate(); }

    /// Waits a little for output, and throws if a stop has been requested. False once the script or the login has
    /// ended; its last output is there by then.
    bool pump();
    /// Pumps until the script has begun. If it does not, the session is still connecting, and says why.
    [[nodiscard]] Session begin(Duration within);

    /// Whether the script has said that it has ended. If not, and `pump` is false, the login is lost.
    [[nodiscard]] bool has_ended() const { return output_.status() && errors_.status(); }
    /// Runs another script in the same login, once this one has ended.
    void run_next(std::string_view script);

    /// Pumps to the end, with its output going to `stream` and its errors to gpuvm's. Returns its status.
    /// Throws `unwritable-file` if either cannot be written, as on a full disk or a closed pipe.
    [[nodiscard]] int relay(int stream);
    /// The same for at most `limit`, for a script that has been told to end. Output that cannot be written is dropped.
    void relay_rest(int stream, Duration limit);
    /// Sends a line to its descriptor 3, where it also sees the end of the login.
    void send_control_line() { process_.send("\n"); }

    /// These two may be consumed.
    [[nodiscard]] std::string& output() { return output_.text(); }
    [[nodiscard]] std::string& errors() { return errors_.text(); }
    /// Throws `guest-unreachable` if the login ended first.
    [[nodiscard]] int status();

private:
    RemoteScript(const Program& shell, std::string_view script, const std::string& nonce);

    void send(std::string_view script, const std::string& nonce);

    Process process_;
    DelimitedReader output_;
    DelimitedReader errors_;
    std::string last_errors_;
};

} // namespace gpuvm
