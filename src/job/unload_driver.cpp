#include "job/unload_driver.hpp"

#include "gpuvm/base/embedded.hpp"
#include "gpuvm/base/text.hpp"

namespace gpuvm {

GPUVM_EMBED(embedded_unload_driver, GPUVM_SCRIPT_FOLDER "/unload-driver.sh")

std::string unload_driver_script(Duration limit) {
    const std::string seconds = std::to_string(std::chrono::ceil<std::chrono::seconds>(limit).count());
    return "functions=" + shell_quote(embedded_unload_driver()) + R"sh(
eval "$functions"
[ -z "$(bound_cards)" ] || $([ "$(id -u)" = 0 ] || echo sudo -n) sh -c "$functions"'unload_driver "$1"' sh )sh" +
           seconds;
}

} // namespace gpuvm
