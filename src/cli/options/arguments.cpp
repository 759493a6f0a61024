#include "cli/options/arguments.hpp"

#include "cli/forward.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/job/files.hpp"
#include "gpuvm/plan/checks/findings.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::cli {
namespace {

std::string forceable_names() {
    std::vector<std::string> names;
    for (const Code& code : forceable_codes()) {
        names.emplace_back(code.name);
    }
    return join(names);
}

Code forceable(const std::string& name) {
    for (const Code& code : forceable_codes()) {
        if (code.name == name) {
            return code;
        }
    }
    throw Error(codes::usage, fmt::format("--force cannot override '{}'", name), "", "it accepts " + forceable_names());
}

std::vector<Selector> parse_all(const std::vector<std::string>& texts) {
    std::vector<Selector> selectors;
    std::transform(texts.begin(), texts.end(), std::back_inserter(selectors), parse_selector);
    return selectors;
}

} // namespace

std::optional<Duration> duration_argument(const std::optional<std::string>& text, std::string_view name) {
    const auto duration = text ? parse_duration(*text) : std::nullopt;
    if (text && !duration) {
        throw Error(codes::usage, fmt::format("{}: '{}' is not a duration", name, *text), "",
                    "write it like 90s, 5m or 1h30m");
    }
    return duration;
}

void add_variable(std::map<std::string, std::string>& environment, const std::string& text) {
    const std::string name = text.substr(0, text.find('='));
    const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    if (name.empty() || std::isdigit(static_cast<unsigned char>(name.front())) != 0 ||
        !std::ranges::all_of(name, is_plain)) {
        throw Error(codes::usage, fmt::format("--env: '{}' is no name of a variable", name), "",
                    "write NAME=VALUE, or NAME to pass on its present value");
    }
    if (name.size() < text.size()) {
        environment[name] = text.substr(name.size() + 1);
    } else if (const char* carried = std::getenv(carried_name(name).c_str())) {
        environment[name] = carried;
    } else if (const char* value = std::getenv(name.c_str());
               value != nullptr && std::getenv(forwarded_variable) == nullptr) { // Another machine's job gets none.
        environment[name] = value;
    }
}

Option domain_option(std::optional<std::string>& target, bool required) {
    return {"domain", &target, "", "a libvirt domain's name, UUID or ID", required, Meaning::domain};
}

Option DeviceArguments::gpus_option(bool required) {
    return {"gpu", &gpus_, "", "a PCI address such as 81:00.0, or an ID such as 10de:1bb3", required, Meaning::gpu};
}

Option DeviceArguments::with_option() {
    return {"--with", &companions_, "ADDRESS", "also a device that is no GPU, such as a neighbour in the IOMMU group"};
}

Option DeviceArguments::no_switches_option() {
    return {"--no-switches", &no_switches_, "", "leave a whole HGX board's NVSwitches where they are"};
}

Selectors DeviceArguments::selectors() const {
    return {parse_all(gpus_), parse_all(companions_), no_switches_};
}

void GuestArguments::declare(Syntax& syntax) {
    command_ = syntax.name;
    syntax.options.insert(
        syntax.options.end(),
        {{"--numa", &options_.layout_options.numa, "", "put the guest's memory and vCPUs on its GPUs' NUMA nodes"},
         {"--p2p", &options_.layout_options.p2p, "", "tell the guest which of its GPUs can reach each other"},
         {"--hotpluggable", &options_.hot_plug, "", "place the cards so that 'detach --live' can unplug them"},
         {"--reserve-ports", &ports_, "N", "keep this many spare ports for 'attach --live'; needs no GPU"},
         {"--rom", &rom_, "FILE", "show the GPUs with this option ROM"},
         {"--no-rom-bar", &options_.rom.hidden, "", "show the GPUs without an option ROM"},
         {"--hide-kvm", &options_.layout_options.hide_kvm, "", "hide the hypervisor, for GeForce drivers before 465"}});
}

GuestOptions GuestArguments::options(const Selectors& selectors, bool chooses_gpus) const {
    constexpr std::uint32_t most_ports = 32;
    GuestOptions options = options_;
    options.spare_ports = parse_number<std::uint32_t>(ports_.value_or(""));
    if (ports_ && (!options.spare_ports || options.spare_ports > most_ports)) {
        throw Error(codes::usage,
                    fmt::format("--reserve-ports: '{}' is not a number from 0 to {}", *ports_, most_ports), "",
                    "say how many cards may be hot-plugged at a time");
    }
    if (rom_ && options.rom.hidden) {
        throw Error(codes::usage, "--rom and --no-rom-bar contradict each other", "", "leave one out");
    }
    if (rom_ && printable(*rom_) != *rom_) {
        throw Error(codes::usage, "--rom: a definition cannot hold that file's name", "", "rename the file");
    }
    if (rom_) {
        options.rom.file = std::filesystem::absolute(*rom_).lexically_normal();
    }
    if (selectors.gpus.empty() && !chooses_gpus &&
        (!ports_ || !selectors.empty() || options.layout_options != LayoutOptions{} || options.rom != Rom{})) {
        throw Error(codes::usage, "gpu is required", "", fmt::format("see 'gpuvm {} --help'", command_));
    }
    return options;
}

Option ChangeArguments::dry_run_option() {
    return {"--dry-run", &dry_run_, "", "check, show the steps, and change nothing"};
}

Option ChangeArguments::force_option() {
    return {"--force", &forced_, "CODE", "go ahead despite this finding: " + forceable_names()};
}

Option ChangeArguments::wait_option() {
    return {"--wait", &wait_, "DURATION", "wait this long for cards that are held or taken, such as 90s or 2h"};
}

ChangeOptions ChangeArguments::options(const Context& context) const {
    ChangeOptions options{.sources = context.sources,
                          .dry_run = dry_run_,
                          .wait = duration_argument(wait_, "--wait").value_or(Duration())};
    std::transform(forced_.begin(), forced_.end(), std::back_inserter(options.forced), forceable);
    return options;
}

std::vector<Option> GlobalArguments::options() {
    return {{"-c,--connect", &connect, "URI", "libvirt connection (LIBVIRT_DEFAULT_URI, else qemu:///system)"},
            {"--json", &json, "", "print exactly one JSON object, on failure too"},
            {"--config", &config, "FILE", "configuration (/etc/gpuvm/config.json)", false, Meaning::input},
            {"--state-dir", &state_dir, "DIR", "where gpuvm keeps its records (/var/lib/gpuvm)"},
            {"--host-file", &host_file, "FILE", "plan against the output of dump-host, and change nothing", false,
             Meaning::input},
            {"--timeout", &timeout, "DURATION", "bound the whole command, such as 90s or 2h"},
            {"-v,--verbose", &verbose, "", "log each step to standard error"},
            {"-q,--quiet", &quiet, "", "no progress and no warnings"}};
}

std::string GlobalArguments::uri() const {
    const char* inherited = std::getenv("LIBVIRT_DEFAULT_URI");
    return connect.value_or(inherited != nullptr && *inherited != '\0' ? inherited : "qemu:///system");
}

Context GlobalArguments::context() const {
    Context context{load_config(config), {}, connect.has_value(), json};
    if (state_dir) {
        context.config.state_dir = std::filesystem::absolute(*state_dir);
    }
    context.sources = {.uri = uri(),
                       .use_libvirt = !host_file || connect,
                       .state_dir = !host_file || state_dir ? std::optional(context.config.state_dir) : std::nullopt,
                       .host_file = host_file};
    return context;
}

} // namespace gpuvm::cli
