#include "gpuvm/base/log.hpp"

#include "gpuvm/base/text.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace gpuvm::log {
namespace {

spdlog::level::level_enum to_spdlog(Level level) {
    switch (level) {
    case Level::debug:
        return spdlog::level::debug;
    case Level::progress:
        return spdlog::level::info;
    case Level::quiet:
        break;
    }
    return spdlog::level::warn;
}

spdlog::logger& logger() {
    static spdlog::logger instance = [] {
        spdlog::logger made("gpuvm", std::make_shared<spdlog::sinks::stderr_sink_mt>());
        made.set_level(to_spdlog(Level::quiet));
        return made;
    }();
    return instance;
}

} // namespace

void set_level(Level level) {
    logger().set_level(to_spdlog(level));
    logger().set_pattern(level == Level::debug ? "%T.%e %v" : "%v");
}

void write(Level level, std::string_view message) {
    if (logger().should_log(to_spdlog(level))) {
        logger().log(to_spdlog(level), spdlog::string_view_t(printable(message)));
    }
}

} // namespace gpuvm::log
