#include "cli/options/arguments.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/user_file.hpp"

namespace gpuvm::cli {
namespace {

class Render : public Command {
public:
    Syntax syntax() override {
        Syntax syntax{"render",
                      "Print a domain's XML with GPUs added; needs neither libvirt nor root",
                      {{"file", &file_, "", "the domain's XML, or - for standard input", true, Meaning::input},
                       devices_.gpus_option(false),
                       devices_.with_option(),
                       devices_.no_switches_option(),
                       change_.force_option()}};
        guest_.declare(syntax);
        return syntax;
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const Selectors selectors = devices_.selectors();
        const RenderRequest request{selectors, guest_.options(selectors), change_.options(context).forced,
                                    context.names_connection};
        if (!context.sources.host_file) {
            virt::require_local(context.sources.uri);
        }
        const Path path = file_.value_or("");
        return render(context.sources,
                      Definition(read_user_file(path, limits::xml_bytes, codes::bad_xml), user_file_name(path)),
                      request);
    }

private:
    std::optional<std::string> file_;
    DeviceArguments devices_;
    GuestArguments guest_;
    ChangeArguments change_;
};

} // namespace

CommandPtr render_command() {
    return std::make_unique<Render>();
}

} // namespace gpuvm::cli
