#include "gpuvm/nvidia/kernel_log.hpp"

#include "gpuvm/base/text.hpp"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <set>
#include <tuple>

namespace gpuvm::nvidia {
namespace {

// The driver's texts are from nv.c, nv-pci.c, osapi.c and osinit.c in NVIDIA's open-gpu-kernel-modules. The texts about
// signatures are from Linux's kernel/module/signing.c.

using Texts = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view text, Texts starts) {
    return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

bool contains_any(std::string_view text, Texts parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

/// Returns the text of a record of /dev/kmsg, such as "3,700,9000000,-;text", or nothing for any other line.
std::optional<std::string_view> record_text(std::string_view line) {
    const std::size_t end = line.find(';');
    const auto fields = split(line.substr(0, end), ',');
    const bool is_record = end != std::string_view::npos && fields.size() >= 3 &&
                           parse_number<std::uint64_t>(fields[0]) && parse_number<std::uint64_t>(fields[1]);
    return is_record ? std::optional(line.substr(end + 1)) : std::nullopt;
}

/// Returns a line of dmesg without its level, time and caller, such as "<3>[  1.23][  T42] ".
std::string_view without_dmesg_prefix(std::string_view line) {
    while (line.starts_with('<') || line.starts_with('[')) {
        const std::size_t end = line.find(line.front() == '<' ? '>' : ']');
        if (end == std::string_view::npos) {
            break;
        }
        line = trim(line.substr(end + 1));
    }
    return line;
}

/// Adds one or more lines to a message, with single spaces and without their repeated "NVRM:".
void add_lines(std::string& message, std::string_view lines) {
    constexpr std::string_view newline = "\\x0a";
    std::string text(lines.substr(0, 4 * max_driver_message_bytes));
    for (std::size_t at = text.find(newline); at != std::string::npos; at = text.find(newline, at)) {
        text.replace(at, newline.size(), " ");
    }
    for (const std::string_view word : words(text)) {
        if (message.empty() || word != "NVRM:") {
            message.append(message.empty() ? "" : " ").append(word);
        }
    }
    message.resize(std::min(message.size(), max_driver_message_bytes));
    std::ranges::replace_if(
        message, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
}

/// Returns whether `line` is the next line of `message`, although the log gives it a time of its own.
bool continues_message(std::string_view message, std::string_view line) {
    if (!message.starts_with("NVRM: ") || !line.starts_with("NVRM: ") || message.size() == max_driver_message_bytes) {
        return false;
    }
    if (starts_with_any(line, {"NVRM: Please ", "NVRM: This can occur", "NVRM: Try unloading", "NVRM: [Plug & Play",
                               "NVRM: [Assign IRQ"})) {
        return true;
    }
    const Texts multi_line_starts{"NVRM: The NVIDIA ", "NVRM: This ", "NVRM: API mismatch", "NVRM: request_mem_region"};
    const bool is_unfinished =
        starts_with_any(message, multi_line_starts) && !message.ends_with('.') && !contains(message, "(PCI:");
    return is_unfinished && !starts_with_any(line, multi_line_starts) &&
           !starts_with_any(line, {"NVRM: Xid", "NVRM: GPU", "NVRM: loading", "NVRM: No NVIDIA"});
}

/// If a message of the kernel is about one of a device's own memory BARs, returns its start: "pci 0000:01:00.0: BAR 1".
std::optional<std::string_view> memory_bar_in(std::string_view message) {
    constexpr std::string_view mark = ".0: BAR ";
    const std::size_t at = message.find(mark);
    if (!message.starts_with("pci ") || at == std::string_view::npos || !contains(message, "[mem ")) {
        return std::nullopt;
    }
    // Old kernels count the ROM and the windows of virtual functions as BARs 6 and up.
    const std::string_view rest = message.substr(at + mark.size());
    const auto index = parse_number<unsigned>(rest.substr(0, rest.find_first_of(": ")));
    return index && *index < 6 ? std::optional(message.substr(0, at + mark.size() + 1)) : std::nullopt;
}

bool concerns_driver(std::string_view message) {
    return is_from_driver(message) ||
           (contains_any(message,
                         {"unsigned module", "module with unavailable key", "module with unsupported crypto"}) &&
            contains_any(message, {"is rejected", "is restricted"})) ||
           (contains_any(message, {"change power state", "] Request device ["}) && gpu_named_in(message)) ||
           (memory_bar_in(message) && contains(message, "failed to assign"));
}

std::optional<LoggedXid> parse_xid(const std::string& message) {
    // The format is "NVRM: Xid (PCI:0000:3b:00): 79, pid=...". Old drivers omit "PCI:", and MIG adds " GPU-I:05".
    const std::size_t start = message.find("NVRM: Xid (");
    const std::size_t end = message.find("): ", start);
    if (end == std::string::npos) {
        return std::nullopt;
    }
    const std::string_view rest = std::string_view(message).substr(end + 3);
    const auto gpu = gpu_named_in(std::string_view(message).substr(start, end - start));
    const auto number = parse_number<std::int64_t>(rest.substr(0, rest.find_first_of(", ")));
    return gpu && number ? std::optional(LoggedXid{*gpu, *number, message}) : std::nullopt;
}

/// Returns whether the message is the last that the driver or the kernel logs when a card fails to start.
bool ends_failed_start(std::string_view message) {
    return contains_any(message, {"RmInitAdapter failed!", "rm_init_adapter failed", "nvidia: probe of ",
                                  "probe with driver nvidia failed", "ignoring the legacy GPU"});
}

/// Returns, for each message, the index of the message that has the address of its card.
std::vector<std::optional<std::size_t>> find_messages_with_address(const std::vector<std::string>& messages) {
    std::vector<std::optional<std::size_t>> address_source(messages.size());
    std::optional<std::size_t> last_named;
    std::vector<std::size_t> without_address;
    for (std::size_t index = 0; index < messages.size(); ++index) {
        const std::string& message = messages[index];
        if (is_module_start(message) || is_module_load(message)) {
            last_named.reset();
            without_address.clear();
        } else if (gpu_named_in(message)) {
            address_source[index] = index;
            if (ends_failed_start(message)) {
                std::ranges::for_each(without_address, [&](std::size_t earlier) { address_source[earlier] = index; });
                without_address.clear();
            }
            if (ends_failed_start(message) || message.starts_with("NVRM")) {
                last_named = index;
            }
        } else if (contains(message, "NVIDIA probe routine")) {
            // The message about the probe routine sums up the failures before it.
            address_source[index] = last_named;
        } else if (message.starts_with("NVRM") &&
                   !starts_with_any(message, {"NVRM: API mismatch", "NVRM: No NVIDIA", "NVRM: None of the NVIDIA"})) {
            address_source[index] = last_named;
            without_address.push_back(index);
        }
    }
    return address_source;
}

/// Returns what a message has in common with its repeats, which differ in process IDs, addresses and counts.
std::string repeat_key(const std::string& message) {
    if (const auto xid = parse_xid(message)) {
        const std::size_t action = std::min(message.find("recovery action"), message.size());
        return std::to_string(xid->number) + (contains(message, " Fatal ") ? " fatal" : " ") + message.substr(action);
    }
    if (contains(message, "RmInitAdapter failed!")) {
        return message;
    }
    std::string key;
    for (const std::string_view word : words(message)) {
        if (word.find_first_of("0123456789") == std::string_view::npos) {
            key.append(word).append(" ");
        }
    }
    return key;
}

/// How important it is to keep a message when the log is too long. The most important kind comes first.
enum class MessagePriority { module_load, xid, failure, about_card, other, assertion };

MessagePriority message_priority(const std::string& message) {
    if (is_module_start(message) || is_module_load(message)) {
        return MessagePriority::module_load;
    }
    if (parse_xid(message)) {
        return MessagePriority::xid;
    }
    if (contains_any(message, {"Assertion failed", "Check failed"})) {
        return MessagePriority::assertion;
    }
    if (ends_failed_start(message) || contains(message, "fallen off the bus")) {
        return MessagePriority::failure;
    }
    return is_from_driver(message) && gpu_named_in(message) ? MessagePriority::about_card : MessagePriority::other;
}

/// Shortens a log that has too many messages. Of each card's repeats it keeps the first and the last. If there are
/// still too many, it prefers the most important kinds, and within each kind the oldest and the newest messages.
std::vector<std::string> drop_least_important(const std::vector<std::string>& messages) {
    const auto address_source = find_messages_with_address(messages);
    std::map<std::pair<std::optional<PciAddress>, std::string>, std::pair<std::size_t, std::size_t>> repeats;
    for (std::size_t index = 0; index < messages.size(); ++index) {
        const auto gpu = address_source[index] ? gpu_named_in(messages[*address_source[index]]) : std::nullopt;
        repeats.try_emplace({gpu, repeat_key(messages[index])}, index, index).first->second.second = index;
    }
    std::set<std::tuple<MessagePriority, std::size_t, std::size_t>> ranked;
    for (const auto& [key, ends] : repeats) {
        for (const std::size_t index : {ends.first, ends.second}) {
            ranked.emplace(message_priority(messages[index]), std::min(index, messages.size() - index), index);
        }
    }
    std::set<std::size_t> kept;
    for (const auto& [priority, distance, index] : ranked) {
        if (kept.size() + 2 > max_driver_messages) {
            break;
        }
        // Also keep the earlier message that names this message's card, or this one would be taken for another card's.
        kept.insert({index, address_source[index].value_or(index)});
    }
    std::vector<std::string> result;
    result.reserve(kept.size());
    for (const std::size_t index : kept) {
        result.push_back(messages[index]);
    }
    return result;
}

} // namespace

std::vector<std::string> driver_messages(std::string_view kmsg) {
    std::vector<std::string> messages;
    bool after_record = false;
    bool last_was_kept = false;
    for (const std::string_view line : split(kmsg, '\n')) {
        const auto record = record_text(line);
        if (line.starts_with(' ')) {
            // In /dev/kmsg an indented line is a property of the record. In dmesg's output it continues the message.
            if (!after_record && last_was_kept) {
                add_lines(messages.back(), line);
            }
            continue;
        }
        after_record = record.has_value();
        std::string message;
        add_lines(message, record ? *record : without_dmesg_prefix(line));
        last_was_kept = concerns_driver(message);
        if (last_was_kept && !messages.empty() && continues_message(messages.back(), message)) {
            add_lines(messages.back(), message);
        } else if (last_was_kept) {
            messages.push_back(message);
        } else if (const auto bar = memory_bar_in(message); bar && contains(message, " assigned")) {
            // The kernel often finds room for a BAR at its second try.
            std::erase_if(messages, [&](const std::string& earlier) { return earlier.starts_with(*bar); });
        }
    }
    return messages.size() > max_driver_messages ? drop_least_important(messages) : messages;
}

std::vector<LoggedXid> parse_xids(const std::vector<std::string>& messages) {
    std::vector<LoggedXid> xids;
    std::size_t before_load = 0;
    for (const std::string& message : messages) {
        if (is_module_load(message)) {
            before_load = xids.size();
        } else if (const auto xid = parse_xid(message)) {
            xids.push_back(*xid);
        }
    }
    for (std::size_t index = 0; index < before_load; ++index) {
        xids[index].before_last_load = true;
    }
    return xids;
}

std::optional<PciAddress> gpu_named_in(std::string_view message) {
    constexpr std::string_view digits = "0123456789abcdefABCDEF";
    constexpr std::string_view address_letters = "0123456789abcdefABCDEF:.";
    for (std::size_t start = message.find_first_of(digits); start != std::string_view::npos;) {
        const std::size_t end = message.find_first_not_of(address_letters, start);
        std::string_view word = message.substr(start, end - start);
        word = word.substr(0, word.find_last_of(digits) + 1);
        // "0000:01:00", "0000:01:00.0" or "01:00.0". A time of day and a PCI ID are neither.
        const auto parts = split(word, ':');
        const bool has_domain = parts.size() == 3 && parts[0].size() >= 4 && parts[1].size() == 2;
        const bool is_short = parts.size() == 2 && word.size() == 7 && word[2] == ':' && word[5] == '.';
        if (const auto address = has_domain || is_short ? PciAddress::parse(word) : std::nullopt) {
            return address->with_function(0);
        }
        start = message.find_first_of(digits, end);
    }
    return std::nullopt;
}

std::vector<std::optional<PciAddress>> gpu_of_each_message(const std::vector<std::string>& messages) {
    std::vector<std::optional<PciAddress>> gpus;
    gpus.reserve(messages.size());
    for (const auto index : find_messages_with_address(messages)) {
        gpus.push_back(index ? gpu_named_in(messages[*index]) : std::nullopt);
    }
    return gpus;
}

bool is_from_driver(std::string_view message) {
    return starts_with_any(message, {"NVRM", "nvidia:", "nvidia ", "module nvidia:", "nvidia-uvm", "nvidia_uvm",
                                     "nvidia-nvlink", "nvidia-nvswitch"});
}

bool is_module_start(std::string_view message) {
    return message.starts_with("nvidia-nvlink: Nvlink Core is being initialized");
}

bool is_module_load(std::string_view message) {
    return message.starts_with("NVRM: loading NVIDIA");
}

} // namespace gpuvm::nvidia
