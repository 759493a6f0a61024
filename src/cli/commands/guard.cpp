#include "gpuvm/engine/guard.hpp"

#include "cli/command.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/user_file.hpp"

namespace gpuvm::cli {
namespace {

class GuardHook : public Command {
public:
    Syntax syntax() override {
        return {"guard",
                "Check a start, for the hook of 'attach --bind on-start'",
                {{"operation",
                  &operation_,
                  "",
                  "libvirt's: prepare or release; the XML is on standard input",
                  true,
                  Meaning::plain,
                  {"prepare", "release"}}}};
    }

    [[nodiscard]] bool is_for_this_machine() const override { return true; }

    [[nodiscard]] Result run(const Context& context) const override {
        if (context.sources.host_file) {
            throw Error(codes::usage, "guard acts on this host", "", "leave out --host-file, or use doctor");
        }
        const Definition definition(read_user_file("-", limits::xml_bytes, codes::bad_xml));
        return DoctorReport{.findings = operation_ == "prepare" ? guard_start(definition) : guard_stop(definition)};
    }

private:
    std::optional<std::string> operation_;
};

} // namespace

CommandPtr guard_command() {
    return std::make_unique<GuardHook>();
}

} // namespace gpuvm::cli
