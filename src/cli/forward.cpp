#include "gpuvm/cli/forward.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/base/watchdog.hpp"
#include "gpuvm/cli/junit.hpp"
#include "gpuvm/cli/result_file.hpp"
#include "gpuvm/remote/remote_host.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

using Values = std::vector<std::string>;

constexpr Duration no_limit = std::chrono::years(1);

/// A flag that is set has one value, which is empty.
Values values_of(const Option& option) {
    return std::visit(Overloaded{[](const bool* flag) { return *flag ? Values{""} : Values(); },
                                 [](const std::optional<std::string>* one) { return *one ? Values{**one} : Values(); },
                                 [](const Values* all) { return *all; }},
                      option.target);
}

std::string read_input(const std::string& path) {
    const char* home = std::getenv("HOME");
    const bool is_at_home = path.starts_with("~/") && home != nullptr;
    return read_user_bytes(is_at_home ? home + path.substr(1) : path, limits::json_bytes, codes::unreadable_file);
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
        if (!copies_out_.empty() && outputs_.empty()) {
            arguments_.push_back({"--result=", result_name_});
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
        carry_on(no_limit, Signals::heeded); // From here on that gpuvm keeps the time.
        const int status = host.run(words, environment_);

        carry_on(no_limit, Signals::heeded);
        // Until a job has copied out, the folder there holds only what was sent.
        const auto result = copies_out_.empty() ? std::nullopt : host.get(result_name_);
        for (const Copy& copy : result&& contains(*result, "\"copy-out\": ") ? copies_out_ : std::vector<Copy>()) {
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
        if ((start == "--state-dir=" || start == "--rom=") && !value.starts_with('/')) {
            throw Error(codes::usage, start + value + " is not an absolute path", "it is a path on the other host",
                        "write it from the root");
        }
        if (option.meaning == Meaning::input) {
            inputs_[name] = read_input(value);
            arguments.push_back({start, name});
        } else if (option.meaning == Meaning::output) {
            if (!is_stream(value)) { // No failure may leave an earlier run's outcome there.
                write_result_file(value, start == "--junit=" ? unfinished_junit() : unfinished_job_json());
            }
            outputs_[name] = value;
            result_name_ = name;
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
            std::map<std::string, std::string> found;
            add_variable(found, value);
            if (found.empty()) {
                return std::nullopt;
            }
            environment_[carried_name(value)] = found.at(value);
        }
        return value;
    }

    std::vector<Argument> arguments_;
    /// These two by their names over there.
    std::map<std::string, std::string> inputs_;
    std::map<std::string, Path> outputs_;
    std::string result_name_ = "result";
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
