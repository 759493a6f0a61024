// Stands in for nvidia-cuda-mps-control and nvidia-cuda-mps-server, by the name under which it runs. It follows their
// manual page for the commands that gpuvm uses. Its sockets carry plain text, and not NVIDIA's own messages.

#include "mps_pipes.hpp"

#include <sys/stat.h>
#include <sys/wait.h>

#include <iostream>
#include <sstream>

namespace {

using namespace standin::mps_pipes;

pid_t server = 0;

pid_t running_server() {
    server = server != 0 && waitpid(server, nullptr, WNOHANG) == 0 ? server : 0;
    return server;
}

void start_server() {
    if (running_server() == 0 && (server = fork()) == 0) {
        execlp("nvidia-cuda-mps-server", "nvidia-cuda-mps-server", nullptr);
        _exit(1);
    }
}

std::string execute(const std::string& line, const ucred& caller) {
    std::cout << "Control: " << line << " from " << caller.pid << std::endl;
    std::istringstream words(line);
    std::string command;
    words >> command;
    if (command == "start_server") {
        start_server();
        return "";
    }
    if (command == "get_server_list") {
        return running_server() != 0 ? std::to_string(server) + "\n" : "";
    }
    std::string client;
    if (pid_t named = 0; command == "terminate_client" && words >> named >> client && named == running_server()) {
        // The daemon of driver 580 looks for the client in this way.
        if (struct stat status{}; stat(("/proc/" + client).c_str(), &status) != 0) {
            return "Invalid process " + client + "!\n1\n";
        }
        std::cout << "Server: stopped " << client << std::endl;
        return "0\n";
    }
    // A daemon that is not root's serves only its own user.
    if (command == "join" && caller.uid == getuid()) {
        start_server();
        return "0\n";
    }
    return "Invalid command\n";
}

int run_daemon() {
    const sockaddr_un address = control_address();
    const int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 || listen(listener, 64) != 0) {
        std::cerr << "An instance of this daemon is already running\n";
        return 1;
    }
    for (;;) {
        const int connection = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
        ucred caller{};
        socklen_t length = sizeof caller;
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &caller, &length);
        const std::string answer = execute(receive(connection), caller);
        send(connection, answer.data(), answer.size(), MSG_NOSIGNAL);
        close(connection);
    }
}

} // namespace

int main(int count, char** words) {
    if (std::string_view(words[0]).ends_with("server")) {
        setsid(); // A supervisor must not rely on the server to stay in its process group.
        return pause();
    }
    if (count > 1) {
        return std::string_view(words[1]) == "-f" ? run_daemon() : 1;
    }
    for (std::string line; std::getline(std::cin, line);) {
        const std::optional<std::string> answer = ask(line);
        if (!answer) {
            std::cerr << "Cannot find MPS control daemon process\n";
            return 1;
        }
        std::cout << *answer;
    }
}
