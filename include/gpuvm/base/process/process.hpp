#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/file.hpp"

#include <sys/types.h>

#include <map>

/// Child processes, and the user accounts that they run as.
namespace gpuvm {

/// A user account of this machine.
struct Account {
    std::string name;
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
    std::string home;
};

/// Returns the user who called sudo, or nothing unless this process is root through sudo.
[[nodiscard]] std::optional<Account> sudo_caller();

/// Makes the user who called sudo the owner of a file or folder, so that ssh, which runs as that user, can use it. Does
/// nothing without sudo.
void give_to_sudo_caller(const Path& path);

/// Returns the name of the user who called sudo. Without sudo it returns the name of this process's user.
[[nodiscard]] std::string caller_name();

/// A command line to run, with its environment and its user.
struct Program {
    std::vector<std::string> arguments;
    /// Variables that the program gets in addition to this process's environment.
    std::map<std::string, std::string> environment = {};
    std::optional<Account> run_as = {};
};

/// A child process whose standard streams are pipes. It runs in its own session, so it has no terminal to prompt on.
class Process {
public:
    /// Starts the program. If it cannot be started, the child exits with 127 and says why on its standard error.
    explicit Process(const Program& program);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    /// Closes the child's input, and kills the child's process group if it has not ended two seconds later.
    ~Process();

    /// Queues bytes for the child's input.
    void send(std::string_view bytes) { unsent_ += bytes; }
    /// Returns whether queued bytes are still to be written to the child's input, and that input is open.
    [[nodiscard]] bool is_sending() const { return in_ && !unsent_.empty(); }
    void close_input() { in_.close(); }
    /// Sends SIGTERM to the child.
    void terminate() const;

    /// Writes queued input and reads output, and waits at most `slice` for either. Returns false once the child has
    /// ended and all its output is read.
    bool pump(Duration slice = Duration(100));

    /// Returns the child's standard output so far. The caller may erase what it has used.
    [[nodiscard]] std::string& output() { return output_; }
    /// Returns the latest part of the child's standard error. A caller that takes it after each `pump` misses nothing.
    [[nodiscard]] std::string& errors() { return errors_; }
    /// Returns the exit status as a shell reports it, which is 128 plus the signal's number after a kill. It has a
    /// value once `pump` has returned false.
    [[nodiscard]] std::optional<int> status() const { return status_; }

private:
    /// Polls the three pipes once, and moves what is ready. Returns whether any output arrived.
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

/// The exit status and output of a program that `run_program` ran.
struct ProgramResult {
    /// The exit status, or nothing if the program ran past its time limit.
    std::optional<int> status;
    std::string output;
    std::string errors;
};

/// Runs a program until it ends or `limit` has passed. The output has no size limit, so the program must be trusted.
[[nodiscard]] ProgramResult run_program(const Program& program, Duration limit);

} // namespace gpuvm
