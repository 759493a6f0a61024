#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/file.hpp"

#include <sys/types.h>

#include <map>

namespace gpuvm {

struct Account {
    std::string name;
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
    std::string home;
};

/// The user who called sudo, if this process is root through sudo.
[[nodiscard]] std::optional<Account> sudo_caller();

/// Makes that user the owner of a file or folder, so that the ssh which runs as them can use it.
void give_to_sudo_caller(const Path& path);

/// That user's name, or else that of this process's.
[[nodiscard]] std::string caller_name();

struct Program {
    std::vector<std::string> arguments;
    /// Added to this process's environment.
    std::map<std::string, std::string> environment = {};
    std::optional<Account> run_as = {};
};

/// A child process on three pipes. It has a session of its own, so it has no terminal to prompt on.
class Process {
public:
    /// A program that cannot be started exits with 127, and says why on its standard error.
    explicit Process(const Program& program);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    /// Closes the child's input, and kills its process group unless it then ends promptly.
    ~Process();

    /// Queues bytes for the child's input.
    void send(std::string_view bytes) { unsent_ += bytes; }
    /// Whether queued bytes still wait for a child that can take them.
    [[nodiscard]] bool is_sending() const { return in_ && !unsent_.empty(); }
    void close_input() { in_.close(); }
    /// Asks the child to end now.
    void terminate() const;

    /// Moves data in both directions for at most `slice`. False once the child has ended and all its output is read.
    bool pump(Duration slice = Duration(100));

    /// Output so far, which the caller may consume.
    [[nodiscard]] std::string& output() { return output_; }
    /// The end of the child's standard error. A caller that consumes it after each `pump` misses nothing.
    [[nodiscard]] std::string& errors() { return errors_; }
    /// As a shell reports it: 128 plus the number for a signal. Set once `pump` has returned false.
    [[nodiscard]] std::optional<int> status() const { return status_; }

private:
    bool transfer(Duration slice);
    void reap(int options);

    pid_t pid_ = -1;
    Fd in_;
    Fd out_;
    Fd err_;
    std::string unsent_;
    std::string output_;
    std::string errors_;
    std::optional<int> status_;
};

struct Completed {
    /// Empty if the program ran past its limit.
    std::optional<int> status;
    std::string output;
    std::string errors;
};

/// Runs a trusted program to its end.
[[nodiscard]] Completed run_program(const Program& program, Duration limit);

} // namespace gpuvm
