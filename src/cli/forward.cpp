#include "cli/forward.hpp"

#include "cli/forwarded_job.hpp"
#include "cli/output/junit.hpp"
#include "cli/output/result_file.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/guest/remote/remote_command.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace gpuvm::cli {
namespace {

using Values = std::vector<std::string>;

/// Only `run` passes words on.
bool is_job(const Syntax& syntax) {
    return syntax.rest != nullptr;
}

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

/// Turns parsed options back into a command line for the other host, and gathers what has to travel with it.
class Packer {
public:
    /// Nothing is sent until all that is local has been read or found writable.
    Packer(GlobalArguments& globals, const Syntax& syntax) {
        std::vector<Argument>& arguments = shipment_.arguments;
        arguments.push_back({syntax.name});
        std::vector<Option> options = globals.options();
        options.insert(options.end(), syntax.options.begin(), syntax.options.end());
        std::vector<Argument> positional;
        for (const Option& option : options) {
            for (const std::string& value : values_of(option)) {
                add(option, value, option.names.starts_with('-') ? arguments : positional);
            }
        }
        if (is_job(syntax)) {
            arguments.push_back({"--result=", job_result_name});
        }
        // What follows "--" is positional too, unless the command passes it on.
        arguments.insert(arguments.end(), positional.begin(), positional.end());
        if (syntax.rest != nullptr) {
            arguments.push_back({"--"});
            for (const std::string& word : *syntax.rest) {
                arguments.push_back({word});
            }
        } else if (!positional.empty()) {
            arguments.insert(arguments.end() - std::ssize(positional), {"--"});
        }
    }

    [[nodiscard]] const Shipment& shipment() const { return shipment_; }
    [[nodiscard]] const std::string& domain() const { return domain_; }
    [[nodiscard]] FileRequest files() const {
        FileRequest request = FileRequest::of(inputs_, results_, optional_results_);
        request.result_file = result_file_;
        return request;
    }

private:
    using Argument = Shipment::Argument;

    void add(const Option& option, const std::string& value, std::vector<Argument>& arguments) {
        std::string start;
        if (option.names.starts_with('-')) {
            start = fmt::format("{}{}", split(option.names, ',').back(), option.value_name.empty() ? "" : "=");
        }
        const std::string name =
            fmt::format("{}-{}", shipment_.inputs.size() + shipment_.outputs.size(), Path(value).filename().string());
        if ((start == "--state-dir=" || start == "--rom=") && !value.starts_with('/')) {
            throw Error(codes::usage, start + value + " is not an absolute path", "it is a path on the other host",
                        "write it from the root");
        }
        if (option.meaning == Meaning::input) {
            shipment_.inputs[name] = read_input(value);
            arguments.push_back({start, name});
        } else if (option.meaning == Meaning::output) {
            if (!is_stream(value)) { // No failure may leave an earlier run's outcome there.
                write_result_file(value, start == "--junit=" ? unfinished_junit() : unfinished_job_json());
            }
            if (start == "--result=") {
                result_file_ = value;
            } else {
                shipment_.outputs[name] = value;
                arguments.push_back({start, name});
            }
        } else {
            arguments.push_back({start + plain_value(option.meaning, value)});
        }
    }

    std::string plain_value(Meaning meaning, const std::string& value) {
        if (meaning == Meaning::copy_in) {
            return Copy::of(inputs_.emplace_back(value)).name;
        }
        if (meaning == Meaning::domain) {
            domain_ = value;
        } else if (meaning == Meaning::copy_out) {
            results_.push_back(value);
        } else if (meaning == Meaning::copy_out_optional) {
            optional_results_.push_back(value);
        } else if (meaning == Meaning::variable && !contains(value, "=")) {
            std::map<std::string, std::string> found;
            add_variable(found, value);
            if (!found.empty()) {
                shipment_.environment[carried_name(value)] = found.at(value);
            }
        }
        return value;
    }

    Shipment shipment_;
    std::string domain_;
    Values inputs_;
    Values results_;
    Values optional_results_;
    std::optional<Path> result_file_;
};

/// With --json the object is printed last, so that it cannot say that all is well before a file fails to come back.
int forward_command(const RemoteHost& host, const Shipment& shipment, bool json) {
    const std::vector<std::string> arguments = shipment.send(host);
    RemoteCommand command(host, arguments, shipment.environment, json);
    const int status = command.wait();
    for (const auto& [name, path] : shipment.outputs) {
        if (const auto contents = host.get(name)) {
            write_result_file(path, *contents);
        } else if (status == 0) {
            throw Error(codes::unwritable_file, "could not write " + path.string(), "the other host has not made it",
                        "check the space in its /tmp");
        }
    }
    if (const auto error = command.finish_output()) {
        print_finding(error->finding());
        return status == 0 ? static_cast<int>(error->exit()) : status;
    }
    return status;
}

} // namespace

int forward(const RemoteUri& remote, GlobalArguments globals, const Syntax& syntax) {
    const Clock::time_point start = Clock::now();
    globals.connect = remote.uri_there;
    if (!is_job(syntax)) {
        const Packer packer(globals, syntax);
        return forward_command(RemoteHost(remote.ssh, GPUVM_VERSION), packer.shipment(), globals.json);
    }
    // The other host gets what is left of the time once the files are there.
    const auto timeout = duration_argument(std::exchange(globals.timeout, {}), "--timeout");
    const Packer packer(globals, syntax);
    const ForwardedJob job{packer.domain(), packer.shipment(),
                           packer.files(),  timeout ? std::optional(start + *timeout) : std::nullopt,
                           globals.json,    globals.quiet};
    return job.run_on(RemoteHost(remote.ssh, GPUVM_VERSION));
}

} // namespace gpuvm::cli
