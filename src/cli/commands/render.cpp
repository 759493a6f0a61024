#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/cli/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Render : public Command {
public:
    Syntax syntax() override {
        return {"render",
                "Print a domain's XML with GPUs added; needs neither libvirt nor root",
                {{"file", &file_, "", "the domain's XML, or - for standard input", true},
                 devices_.gpus_option(),
                 devices_.with_option()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const Selectors selectors = devices_.selectors();
        if (!context.sources.host_file) {
            virt::require_local(context.sources.uri);
        }
        const Path path = file_.value_or("");
        Definition definition(read_user_file(path, limits::xml_bytes, codes::bad_xml), user_file_name(path));
        const Host host = observe_host(context.sources);
        return render(host, std::move(definition), select(host, selectors));
    }

private:
    std::optional<std::string> file_;
    DeviceArguments devices_;
};

} // namespace

CommandPtr render_command() {
    return std::make_unique<Render>();
}

} // namespace gpuvm::cli
