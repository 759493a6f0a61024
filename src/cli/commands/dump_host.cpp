#include "cli/command.hpp"

namespace gpuvm::cli {
namespace {

class DumpHost : public Command {
public:
    Syntax syntax() override { return {"dump-host", "Print the host's facts as JSON, for --host-file", {}}; }

    [[nodiscard]] Result run(const Context& context) const override { return describe_whole_host(context.sources); }
};

} // namespace

CommandPtr dump_host_command() {
    return std::make_unique<DumpHost>();
}

} // namespace gpuvm::cli
