#include "service/stream/login.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace gpuvm::service::stream {
namespace {

constexpr std::size_t longest_ssh_line = 200;
/// A shell exits with this status if it does not find its command.
constexpr int no_command_status = 127;
/// For how long ssh may go on after its output has ended.
constexpr std::chrono::seconds last_words_time{1};

std::vector<std::string> login_arguments(const sharing::Lender& lender, const std::string& uuid) {
    std::vector<std::string> arguments{"login", "ssh", "-T"};
    // ssh takes the first value that it gets for a setting, so these beat root's ssh_config. A connection that is
    // shared with others could outlive this ssh.
    for (const char* option :
         {"BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=3", "ControlPath=none",
          "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "RemoteCommand=none", "LogLevel=INFO"}) {
        arguments.insert(arguments.end(), {"-o", option});
    }
    std::ranges::move(lender.ssh_arguments(), std::back_inserter(arguments));
    // This is the only text that reaches a shell. A record's UUID has only hexadecimal digits and hyphens.
    arguments.push_back(
        fmt::format("sh -c 'PATH=$PATH:/usr/local/lib/gpuvm:/usr/lib/gpuvm; exec gpuvm-share stream {}'", uuid));
    return arguments;
}

/// Makes the reading end of the pipe non-blocking, and returns the writing end.
int read_without_waiting(const Pipe& pipe) {
    require(fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK), "set up a pipe");
    return pipe.write.get();
}

} // namespace

std::string about_lender(const std::string& lender, std::string_view text) {
    return fmt::format("on {}, the host that has the GPU: {}", lender, text);
}

Login::Login(const sharing::ShareRecord& record)
    : lender_(sharing::parse_lender(record.from)),
      child_(login_arguments(lender_, record.uuid), SOCK_STREAM, read_without_waiting(errors_), {}) {
    errors_.write.close();
}

void Login::read_errors() {
    std::string text;
    (void)read_some(errors_.read.get(), text);
    if (std::string_view line = trim(last_line(text)); !line.empty()) {
        line.remove_suffix(line.ends_with('.') ? 1 : 0);
        last_line_ = printable(line.substr(0, longest_ssh_line));
    }
}

void Login::note_death(pid_t pid, int wait_status) {
    if (pid == child_.pid() && !wait_status_) {
        wait_status_ = wait_status;
    }
}

std::optional<std::string> Login::explain_end(bool was_connected, Clock::time_point now) {
    ended_ = ended_.value_or(now);
    if (!wait_status_ && now - *ended_ < last_words_time) {
        return std::nullopt;
    }
    read_errors();
    const bool has_exited = wait_status_ && WIFEXITED(*wait_status_);
    const std::string said = has_exited && !last_line_.empty() ? fmt::format(" ({})", last_line_) : "";
    if (was_connected) {
        return fmt::format("the connection to {}, the host that has the GPU, was lost{}; the next program connects "
                           "again",
                           host(), said);
    }
    if (has_exited && WEXITSTATUS(*wait_status_) == no_command_status) {
        return about_lender(host(), "there is no gpuvm that can share a GPU; install the same gpuvm on both hosts");
    }
    return fmt::format("could not reach {}, the host that has the GPU{}; as root on the guest's host, make this work "
                       "without a prompt: ssh {} true",
                       host(), said, join(lender_.ssh_arguments(), " "));
}

void run_login(std::vector<std::string> arguments) {
    die_with_service();
    require(dup2(child_socket, STDIN_FILENO), "give ssh its input");
    require(dup2(child_socket, STDOUT_FILENO), "give ssh its output");
    close(child_socket);
    // BatchMode does not reach the ssh that talks to a jump host.
    setenv("SSH_ASKPASS_REQUIRE", "never", 1);
    std::vector<char*> words(arguments.size() + 1);
    std::ranges::transform(arguments, words.begin(), [](std::string& argument) { return argument.data(); });
    execvp("ssh", words.data());
    throw Error(codes::system_error, "could not run ssh", "", "install OpenSSH's client on the guest's host");
}

} // namespace gpuvm::service::stream
