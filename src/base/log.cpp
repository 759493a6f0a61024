#include "gpuvm/base/log.hpp"

#include "gpuvm/base/text.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace gpuvm::log {
namespace {

Level threshold = Level::quiet;

/// Made on first use: under a script, most commands log nothing.
spdlog::logger& logger() {
    static spdlog::logger instance = [] {
        spdlog::logger made("gpuvm", std::make_shared<spdlog::sinks::stderr_sink_mt>());
        made.set_level(spdlog::level::debug);
        made.set_pattern(threshold == Level::debug ? "%T.%e %v" : "%v");
        return made;
    }();
    return instance;
}

} // namespace

void set_level(Level level) {
    threshold = level;
}

void write(Level level, std::string_view message) {
    if (level >= threshold) {
        logger().log(level == Level::debug ? spdlog::level::debug : spdlog::level::info,
                     spdlog::string_view_t(printable(message)));
    }
}

} // namespace gpuvm::log
