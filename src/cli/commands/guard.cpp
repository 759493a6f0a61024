#include "gpuvm/engine/guard.hpp"

#include "cli/command.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/user_file.hpp"

namespace gpuvm::cli {
namespace {

class GuardCommand : public Command {
public:
    [[nodiscard]] std::string_view name() const override { return "guard"; }

    [[nodiscard]] CommandHelp help() const override {
        return {
            .group = CommandGroup::internal,
            .summary = "Check a domain's GPUs when libvirt starts or stops it",
            .description = {
                "The libvirt hook that `gpuvm attach --bind on-start` installs runs this command, with the domain's "
                "XML on standard input. An error before the start keeps the domain from starting. The command also "
                "turns the GPUs' persistence mode off until the guest stops. You do not need to run it yourself."}};
    }

    Syntax syntax() override {
        return {.arguments = {{.names = "OPERATION",
                               .target = &operation_,
                               .value_name = "",
                               .help = "The operation of libvirt's hook: prepare before the guest starts, or release "
                                       "after it has stopped.",
                               .required = true,
                               .choices = {"prepare", "release"}}}};
    }

    [[nodiscard]] bool ignores_default_uri() const override { return true; }

    [[nodiscard]] Result run(const Context& context) const override {
        if (context.sources.host_file) {
            throw Error(codes::usage, "guard works only on this host, and cannot read a host dump", "",
                        "leave out --host-file, or use doctor");
        }
        const Definition definition(read_user_file("-", limits::xml_bytes, codes::bad_xml));
        return DoctorReport{.findings = operation_ == "prepare" ? guard_start(definition) : guard_stop(definition)};
    }

private:
    std::optional<std::string> operation_;
};

} // namespace

CommandPtr guard_command() {
    return std::make_unique<GuardCommand>();
}

} // namespace gpuvm::cli
