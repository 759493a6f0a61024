// The program gpuvm-share: the host's side of a shared GPU.

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "service/meter.hpp"
#include "service/mps_daemon.hpp"
#include "service/service.hpp"
#include "service/stream/lending.hpp"
#include "service/stream/login.hpp"
#include "service/stream/relay.hpp"
#include "service/worker_process.hpp"

#include <unistd.h>

#include <span>

namespace gpuvm::service {
namespace {

constexpr std::string_view usage_text =
    R"(Usage: gpuvm-share serve [--state-dir DIR] [--run-dir DIR] [--library-dir DIR]... [--own-cgroup]
       gpuvm-share cards
       gpuvm-share stream UUID [--state-dir DIR] [--run-dir DIR]

Serves the shares that `gpuvm share` gives to guests. systemd runs it as gpuvm-share.service.

  serve              Serve each share that has a record. This needs root.
  cards              Print the cards of the host's NVIDIA driver as JSON.
  stream             Serve a lent share on the standard input and output. The guest's host runs this through SSH.
  --state-dir DIR    Read the records from this folder. Default: /var/lib/gpuvm.
  --run-dir DIR      Keep the guests' memory and the status in this folder. Default: /run/gpuvm-share.
  --library-dir DIR  Take NVIDIA's maths libraries from this toolkit, environment or folder first, whoever owns it.
                     Repeat the option for more folders.
  --own-cgroup       Limit each guest's workers in a cgroup below this process's, which must be delegated to it.
)";

Error usage_error(const std::string& message) {
    return {codes::usage, message, "", "run: gpuvm-share --help"};
}

void print(std::string_view text) {
    if (!write_all(STDOUT_FILENO, text)) {
        throw errno_error("write the output");
    }
}

/// The folders that each option has named, in order. The last one counts where only one can.
using Folders = std::map<std::string, std::vector<Path>>;

Folders default_folders() {
    return {{"--state-dir", {"/var/lib/gpuvm"}}, {"--run-dir", {sharing::run_folder}}};
}

/// Adds the options of a command line to `folders`, which has an entry for each option that the command knows.
Folders read_folders(std::string_view command, std::span<const std::string> arguments, Folders folders) {
    for (std::size_t index = 0; index < arguments.size(); index += 2) {
        const std::string& option = arguments[index];
        if (!folders.contains(option)) {
            throw usage_error(fmt::format("{} has no option '{}'", command, option));
        }
        if (index + 1 == arguments.size() || arguments[index + 1].empty()) {
            throw usage_error(option + " needs a folder");
        }
        folders[option].push_back(std::filesystem::absolute(arguments[index + 1]));
    }
    return folders;
}

void run_serve(std::vector<std::string> arguments) {
    const Cgroup cgroup = std::erase(arguments, "--own-cgroup") > 0 ? Cgroup::delegated : Cgroup::foreign;
    Folders folders = default_folders();
    folders["--library-dir"] = {};
    folders = read_folders("serve", arguments, std::move(folders));
    serve(folders["--state-dir"].back(), folders["--run-dir"].back(), cgroup, folders["--library-dir"]);
}

void run_stream(std::span<const std::string> arguments) {
    if (arguments.empty() || !sharing::is_domain_uuid(arguments.front())) {
        throw usage_error("stream needs a domain's UUID, in lower case");
    }
    Folders folders = read_folders("stream", arguments.subspan(1), default_folders());
    stream::run_stream(arguments.front(), folders["--state-dir"].back(), folders["--run-dir"].back());
}

void print_cards() {
    std::vector<sharing::HostCard> cards;
    if (start_nvml()) {
        for (const NvmlCard& card : NvmlCard::all()) {
            if (auto description = card.describe()) {
                cards.push_back(std::move(*description));
            }
        }
    }
    print(sharing::format_host_cards(cards));
}

int run_command(const std::vector<std::string>& words) {
    if (words.empty()) {
        throw usage_error("a command is missing");
    }
    const std::string& command = words.front();
    const std::vector<std::string> arguments(words.begin() + 1, words.end());
    if (command == "worker") {
        return run_worker(arguments);
    }
    if (command == "relay") {
        stream::run_relay(arguments);
    }
    if (command == "login") {
        stream::run_login(arguments);
    }
    if (has(words, "--help") || has(words, "-h")) {
        print(usage_text);
    } else if (command == "serve") {
        run_serve(arguments);
    } else if (command == "mps") {
        run_mps(arguments);
    } else if (command == "stream") {
        run_stream(arguments);
    } else if (command == "cards" && arguments.empty()) {
        print_cards();
    } else if (const auto card = PciAddress::parse(words.back()); command == "meter" && card) {
        run_meter(*card);
    } else {
        throw usage_error(fmt::format("'{}' is no command", join(words, " ")));
    }
    return 0;
}

} // namespace
} // namespace gpuvm::service

int main(int count, char** words) {
    using namespace gpuvm;
    log::set_level(log::Level::phase);
    try {
        return service::run_command({words + 1, words + count});
    } catch (const std::exception& exception) {
        const Error error = to_error(exception);
        log::write(log::Level::phase, fmt::format("{}; {}", error.what(), error.finding().fix));
        return static_cast<int>(error.exit());
    }
}
