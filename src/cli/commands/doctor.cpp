#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Doctor : public Command {
public:
    Syntax syntax() override {
        Option gpus = devices_.gpus_option(false);
        gpus.names = "--gpu";
        gpus.value_name = "GPU";
        return {"doctor",
                "Say what would go wrong, and how to fix it; changes nothing",
                {domain_option(request_.domain, false),
                 gpus,
                 devices_.with_option(),
                 devices_.no_switches_option(),
                 {"--all-vendors", &request_.all_vendors, "", "with nothing named, check not only NVIDIA's cards"},
                 {"--shared", &request_.shared, "", "as for attach"},
                 change_.force_option()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        DoctorRequest request = request_;
        request.selectors = devices_.selectors();
        request.forced = change_.options(context).forced;
        return doctor(context.sources, request);
    }

private:
    DoctorRequest request_;
    DeviceArguments devices_;
    ChangeArguments change_;
};

} // namespace

CommandPtr doctor_command() {
    return std::make_unique<Doctor>();
}

} // namespace gpuvm::cli
