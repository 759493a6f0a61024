#include "guest/payload.hpp"

#include "gpuvm/base/embedded.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"
#include "gpuvm/base/library.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <gnu/lib-names.h>
#include <link.h>

namespace gpuvm {

GPUVM_EMBED(embedded_probe, GPUVM_PROBE_FILE)
GPUVM_EMBED(embedded_bootstrap, GPUVM_SCRIPT_FOLDER "/bootstrap.sh")

namespace {

/// Returns the names of glibc's libraries. libcuda needs all five, and they work only with the loader and the libc of
/// their own release.
std::vector<std::string> libraries() {
    return {LIBC_SO, LIBM_SO, LIBPTHREAD_SO, LIBDL_SO, LIBRT_SO};
}

std::string read_library(const std::string& name) {
    const Library library(name.c_str());
    link_map* map = nullptr;
    const bool found = library && dlinfo(library.handle(), RTLD_DI_LINKMAP, &map) == 0;
    auto contents = found ? read_file(map->l_name) : std::nullopt;
    if (!contents) {
        throw Error(codes::system_error, "could not read this machine's " + name,
                    "the guest's C library is too old for the probe, so gpuvm has to send this machine's",
                    "reinstall glibc");
    }
    return std::move(*contents);
}

} // namespace

std::string bootstrap_script(const std::vector<std::string>& probe_arguments) {
    std::string script =
        std::string(embedded_bootstrap()) + "bootstrap " LD_SO " " + shell_quote(join(libraries(), " "));
    for (const std::string& argument : probe_arguments) {
        script += " " + shell_quote(argument);
    }
    return script + "\n";
}

std::optional<std::string> payload_file(std::string_view name) {
    if (name == "probe") {
        return std::string(embedded_probe());
    }
    if (name == LD_SO || has(libraries(), name)) {
        return read_library(std::string(name));
    }
    return std::nullopt;
}

} // namespace gpuvm
