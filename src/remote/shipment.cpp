#include "gpuvm/remote/shipment.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"

namespace gpuvm {

int Shipment::deliver(const RemoteHost& host, const std::function<void(const Path&, const std::string&)>& keep) const {
    constexpr Duration no_limit = std::chrono::years(1);
    for (const auto& [name, contents] : inputs) {
        host.put(name, contents);
    }
    if (!copies_in.empty()) {
        copy_in(host.work(), copies_in);
    }
    std::vector<std::string> words;
    for (const Argument& argument : arguments) {
        words.push_back(argument.text + (argument.file ? host.path_of(*argument.file) : ""));
    }
    carry_on(no_limit, Signals::heeded); // From here on that gpuvm keeps the time.
    const int status = host.run(words, environment);

    carry_on(no_limit, Signals::heeded);
    // Until a job has copied out, the folder there holds only what was sent.
    if (!copies_out.empty() && contains(host.get(result_name).value_or(""), "\"copy-out\": ")) {
        for (const Copy& copy : copies_out) {
            (void)copy_out(host.work(), {".", copy.name}); // That gpuvm has warned of what is missing.
        }
    }
    for (const auto& [name, path] : outputs) {
        if (const auto contents = host.get(name)) {
            keep(path, *contents);
        }
    }
    return status;
}

} // namespace gpuvm
