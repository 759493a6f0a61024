#include "gpuvm/cli/forward.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"
#include "gpuvm/cli/result_file.hpp"
#include "gpuvm/remote/remote_host.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

namespace gpuvm::cli {
namespace {

using Values = std::vector<std::string>;

/// A flag that is set has one value, which is empty.
Values values_of(const Option& option) {
    return std::visit(Overloaded{[](const bool* flag) { return *flag ? Values{""} : Values(); },
                                 [](const std::optional<std::string>* one) { return *one ? Values{**one} : Values(); },
                                 [](const Values* all) { return *all; }},
                      option.target);
}

std::string read_input(const std::string& path) {
    const Fd file = path == "-" ? Fd(dup(STDIN_FILENO)) : Fd::open(path, O_RDONLY);
    auto contents = file ? read_all(file.get(), limits::json_bytes) : std::nullopt;
    if (!contents) {
        throw Error(codes::unreadable_file, "could not read " + path, std::generic_category().message(errno),
                    "check the path; the file is one of this machine's");
    }
    return std::move(*contents);
}

/// A command line for the other host, and what has to travel with it.
class Shipment {
public:
    /// Nothing is sent until all that is local has been read or found writable.
    Shipment(GlobalArguments& globals, const Syntax& syntax) : arguments_{{syntax.name}} {
        std::vector<Option> options = globals.options();
        options.insert(options.end(), syntax.options.begin(), syntax.options.end());
        std::vector<Argument> positional;
        for (const Option& option : options) {
            for (const std::string& value : values_of(option)) {
                add(option, value, option.names.starts_with('-') ? arguments_ : positional);
            }
        }
        // What follows "--" is positional too, unless the command passes it on.
        arguments_.insert(arguments_.end(), positional.begin(), positional.end());
        if (syntax.rest != nullptr) {
            arguments_.push_back({"--"});
            for (const std::string& word : *syntax.rest) {
                arguments_.push_back({word});
            }
        } else if (!positional.empty()) {
            arguments_.insert(arguments_.end() - std::ssize(positional), {"--"});
        }
    }

    int run(const RemoteHost& host) const {
        for (const auto& [name, contents] : inputs_) {
            host.put(name, contents);
        }
        if (!copies_in_.empty()) {
            copy_in(host.work(), copies_in_);
        }
        Values words;
        for (const Argument& argument : arguments_) {
            words.push_back(argument.text + (argument.file ? host.path_of(*argument.file) : ""));
        }
        const int status = host.run(words, environment_);

        carry_on(std::chrono::hours(24), Signals::heeded);
        for (const Copy& copy : copies_out_) {
            (void)copy_out(host.work(), {".", copy.name}); // That gpuvm has warned of what is missing.
        }
        for (const auto& [name, path] : outputs_) {
            if (const auto contents = host.get(name)) {
                write_result_file(path, *contents);
            }
        }
        return status;
    }

private:
    struct Argument {
        std::string text;
        /// Its path over there follows the text.
        std::optional<std::string> file = {};
    };

    void add(const Option& option, const std::string& value, std::vector<Argument>& arguments) {
        std::string start;
        if (option.names.starts_with('-')) {
            start = fmt::format("{}{}", split(option.names, ',').back(), option.value_name.empty() ? "" : "=");
        }
        const std::string name =
            fmt::format("{}-{}", inputs_.size() + outputs_.size(), Path(value).filename().string());
        if (option.meaning == Meaning::input && !value.starts_with('~')) {
            inputs_[name] = read_input(value);
            arguments.push_back({start, name});
        } else if (option.meaning == Meaning::output) {
            if (!is_stream(value)) { // No failure may leave an earlier run's outcome there.
                write_result_file(value, "");
            }
            outputs_[name] = value;
            arguments.push_back({start, name});
        } else if (const auto plain = plain_value(option.meaning, value)) {
            arguments.push_back({start + *plain});
        }
    }

    /// Empty to leave the option out.
    std::optional<std::string> plain_value(Meaning meaning, const std::string& value) {
        if (meaning == Meaning::copy_in) {
            return copies_in_.emplace_back(Copy::of_present(value)).name.string();
        }
        if (meaning == Meaning::copy_out) {
            copies_out_.push_back(Copy::of(value));
        } else if (meaning == Meaning::variable && !contains(value, "=")) {
            add_variable(environment_, value);
            return environment_.contains(value) ? std::optional(value) : std::nullopt;
        }
        return value;
    }

    std::vector<Argument> arguments_;
    /// These two by their names over there.
    std::map<std::string, std::string> inputs_;
    std::map<std::string, Path> outputs_;
    std::vector<Copy> copies_in_;
    std::vector<Copy> copies_out_;
    std::map<std::string, std::string> environment_;
};

} // namespace

int forward(const RemoteUri& remote, GlobalArguments globals, const Syntax& syntax) {
    globals.connect = remote.uri_there;
    const Shipment shipment(globals, syntax);
    return shipment.run(RemoteHost(remote.ssh, GPUVM_VERSION));
}

} // namespace gpuvm::cli
