#include "gpuvm/cli/forward.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/cli/junit.hpp"
#include "gpuvm/cli/result_file.hpp"
#include "gpuvm/remote/shipment.hpp"

#include <fmt/core.h>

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
        if (!shipment_.copies_out.empty() && shipment_.outputs.empty()) {
            arguments.push_back({"--result=", shipment_.result_name});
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
            shipment_.outputs[name] = value;
            shipment_.result_name = name;
            arguments.push_back({start, name});
        } else if (const auto plain = plain_value(option.meaning, value)) {
            arguments.push_back({start + *plain});
        }
    }

    /// Empty to leave the option out.
    std::optional<std::string> plain_value(Meaning meaning, const std::string& value) {
        if (meaning == Meaning::copy_in) {
            return shipment_.copies_in.emplace_back(Copy::of_present(value)).name.string();
        }
        if (meaning == Meaning::copy_out) {
            shipment_.copies_out.push_back(Copy::of(value));
        } else if (meaning == Meaning::variable && !contains(value, "=")) {
            std::map<std::string, std::string> found;
            add_variable(found, value);
            if (found.empty()) {
                return std::nullopt;
            }
            shipment_.environment[carried_name(value)] = found.at(value);
        }
        return value;
    }

    Shipment shipment_;
};

} // namespace

int forward(const RemoteUri& remote, GlobalArguments globals, const Syntax& syntax) {
    globals.connect = remote.uri_there;
    const Packer packer(globals, syntax);
    return packer.shipment().deliver(RemoteHost(remote.ssh, GPUVM_VERSION), write_result_file);
}

} // namespace gpuvm::cli
