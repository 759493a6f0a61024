#pragma once

#include "gpuvm/guest/session.hpp"

namespace gpuvm {

/// A command that becomes the program. Sent as part of a script, it shows no variable's value in a list of processes.
[[nodiscard]] std::string shell_command(const std::map<std::string, std::string>& environment,
                                        const std::string& program, const std::vector<std::string>& arguments);

/// Sends the last of a process's input, and returns its status.
[[nodiscard]] int finish_sending(Process& receiver, std::string_view rest = {});

/// Cuts out of a stream what lies between two marks, as it arrives.
class Passage {
public:
    /// The stream has `mark` and '<' before the passage, and `mark`, '>' and three digits after it.
    explicit Passage(std::string mark) : mark_(std::move(mark)) {}

    /// Takes all of `arrived`.
    void feed(std::string& arrived);

    [[nodiscard]] bool has_begun() const { return has_begun_; }
    /// Those digits, once it has ended.
    [[nodiscard]] std::optional<int> ending() const { return ending_; }
    /// So far. The caller may consume it.
    [[nodiscard]] std::string& text() { return text_; }

private:
    std::string mark_;
    std::string pending_;
    std::string text_;
    bool has_begun_ = false;
    std::optional<int> ending_;
};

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

    /// Pumps to the end, with its output going to `stream` and its errors to gpuvm's. Returns its status.
    [[nodiscard]] int relay(int stream);
    /// Sends a line to its descriptor 3, where it also sees the end of the login.
    void nudge() { process_.send("\n"); }

    /// These two may be consumed.
    [[nodiscard]] std::string& output() { return output_.text(); }
    [[nodiscard]] std::string& errors() { return errors_.text(); }
    /// Throws `guest-unreachable` if the login ended first.
    [[nodiscard]] int status();

private:
    RemoteScript(const Program& shell, std::string_view script, const std::string& nonce);

    Process process_;
    Passage output_;
    Passage errors_;
    std::string last_errors_;
};

} // namespace gpuvm
