#include "gpuvm/cli/command.hpp"

namespace gpuvm::cli {
namespace {

class DumpHost : public Command {
public:
    Syntax syntax() override { return {"dump-host", "Print the host's facts as JSON, for --host-file", {}}; }

    [[nodiscard]] Result run(const Context& context) const override {
        virt::require_local(context.sources.uri);
        Host host = observe_host(context.sources);
        UsageReader reader;
        observe_usage(context.sources, host, host.endpoints(), reader);
        observe_condition(context.sources, host, host.endpoints());
        observe_platform(context.sources, host);
        return host;
    }
};

} // namespace

CommandPtr dump_host_command() {
    return std::make_unique<DumpHost>();
}

} // namespace gpuvm::cli
