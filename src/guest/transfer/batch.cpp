#include "guest/transfer/batch.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"
#include "guest/transfer/unpack.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// False if the step has failed, which is then the arrival's state.
bool write_for(Arrival& arrival, const std::function<void()>& step) {
    const auto reason = failure_to_write(step);
    if (reason) {
        arrival.state = Arrival::State::unwritten;
        arrival.reason = *reason;
    }
    return !reason;
}

/// Null if the file cannot be written.
std::unique_ptr<Draft> draft_from(TarReader& reader, Arrival& arrival, Destination& destination) {
    const FarFile& file = arrival.file;
    std::unique_ptr<Draft> draft;
    if (!write_for(arrival, [&] { draft = destination.begin_file(arrival.place, file.mode); })) {
        return nullptr;
    }
    log::ProgressBar bar("copying " + file.name, static_cast<std::uint64_t>(file.size));
    while (const auto block = reader.next_block()) {
        bar.advance(block->bytes.size());
        const auto write = [&] {
            file.has_holes ? write_with_holes(*draft, *block) : draft->write(block->offset, block->bytes);
        };
        if (!write_for(arrival, write)) {
            return nullptr;
        }
    }
    return write_for(arrival, [&] { draft->finish(file.size, file.modified); }) ? std::move(draft) : nullptr;
}

} // namespace

std::optional<std::string> failure_to_write(const std::function<void()>& step) {
    try {
        step();
        return std::nullopt;
    } catch (const Error& error) {
        return error.finding().cause;
    } catch (const std::filesystem::filesystem_error& error) {
        return error.code().message();
    }
}

BatchFetcher::BatchFetcher(const FarFolder& far, FarListing::Site site, Destination& destination)
    : far_(far), site_(std::move(site)), destination_(destination) {}

RemoteScript& BatchFetcher::start(const std::string& command) {
    const std::string script =
        fmt::format("{}cd {} && {}", plain_environment, shell_quote(site_.folder.string()), command);
    if (shell_ && shell_->has_ended()) {
        shell_->follow_with(script);
        return *shell_;
    }
    return shell_.emplace(far_.shell("sh -s"), script);
}

std::string BatchFetcher::tar_command() const {
    return fmt::format("tar -c -f -{}{}", site_.is_folder ? "" : " -h",
                       site_.has_gnu_tar ? " --format=gnu --sparse --no-unquote --no-recursion" : "");
}

bool BatchFetcher::unpack(RemoteScript& tar, std::vector<Arrival>& batch, std::vector<Contents>& contents) {
    TarReader reader([&] { return next_output(tar); });
    auto arrival = batch.begin();
    while (const auto member = reader.next_member()) {
        // tar keeps the order of its arguments. BusyBox may drop their "./".
        arrival = std::find_if(arrival, batch.end(), [&](const Arrival& one) {
            return one.file.name == member->name || one.file.name == "./" + member->name;
        });
        if (arrival == batch.end()) {
            return false;
        }
        Contents& own = contents.at(static_cast<std::size_t>(arrival - batch.begin()));
        if (S_ISLNK(arrival->file.mode)) {
            own.link_target = member->target;
        } else if (member->is_plain_file && member->size == arrival->file.size) {
            own.draft = draft_from(reader, *arrival, destination_);
        }
        if (batch.size() == 1 && !own.draft && !own.link_target) {
            return false; // It may be huge.
        }
        ++arrival;
    }
    return true;
}

std::optional<std::string> BatchFetcher::receive(const std::string& names, std::vector<Arrival>& batch,
                                                 std::vector<Contents>& contents) {
    constexpr int not_found = 127;
    RemoteScript& tar = start(tar_command() + names);
    std::optional<std::string> damage;
    try {
        if (!unpack(tar, batch, contents)) {
            shell_.reset();
            return "tar sent something else than was listed";
        }
    } catch (const Error& error) {
        check_stop();
        damage = error.finding().summary();
    }
    const int status = finish_script(tar, far_);
    if (status == not_found) {
        throw Error(codes::copy_failed, far_.machine + " has no tar", first_complaint(tar.errors()),
                    "install tar there");
    }
    return status == 0 ? damage : fmt::format("tar ended with {}: {}", status, first_complaint(tar.errors()));
}

void BatchFetcher::compare_with_source(const std::string& names, std::vector<Arrival>& batch,
                                       std::vector<Contents>& contents) {
    RemoteScript& stat = start(fmt::format("stat{} -c {}{}", site_.is_folder ? "" : " -L", stat_format, names));
    Records records(stat);
    auto record = records.next();
    for (std::size_t index = 0; index < batch.size(); ++index) {
        Arrival& arrival = batch[index];
        const auto now = record ? std::optional(FarFile::parse(*record)) : std::nullopt;
        const bool is_there = now && now->name == arrival.file.name;
        if (is_there) {
            record = records.next();
        }
        if (arrival.state == Arrival::State::unwritten || (is_there && now->version == arrival.file.version)) {
            continue;
        }
        contents[index] = {};
        if (is_there && (now->mode & S_IFMT) == (arrival.file.mode & S_IFMT)) {
            arrival.file = *now;
            arrival.state = Arrival::State::changed;
        } else {
            arrival.reason = "it was removed while it was copied";
        }
    }
    (void)finish_script(stat, far_); // A file that stat could not find has been dealt with above.
}

void BatchFetcher::commit(Arrival& arrival, Contents& contents) {
    write_for(arrival, [&] {
        if (contents.draft && !arrival.sent_from.empty() && contents.draft->equals(arrival.sent_from)) {
            arrival.state = Arrival::State::as_sent;
        } else if (contents.draft) {
            contents.draft->commit();
            arrival.state = Arrival::State::written;
        } else if (contents.link_target) {
            const bool is_made = destination_.make_symlink(arrival.place, *contents.link_target, arrival.file.modified);
            arrival.state = is_made ? Arrival::State::written : Arrival::State::left_out;
        }
    });
}

void BatchFetcher::fetch(std::vector<Arrival>& batch) {
    std::string names;
    for (Arrival& arrival : batch) {
        arrival.state = Arrival::State::unread;
        names += ' ' + shell_quote(arrival.file.name);
    }
    std::vector<Contents> contents(batch.size());
    const auto complaint = receive(names, batch, contents);
    for (std::size_t index = 0; index < batch.size(); ++index) {
        if (batch[index].state == Arrival::State::unread) {
            batch[index].reason = complaint.value_or("tar did not send it");
        }
        if (complaint) {
            contents[index] = {};
        }
    }
    compare_with_source(names, batch, contents);
    for (std::size_t index = 0; index < batch.size(); ++index) {
        if (auto& draft = contents[index].draft; draft && !write_for(batch[index], [&] { draft->sync(); })) {
            draft.reset();
        }
    }
    for (std::size_t index = 0; index < batch.size(); ++index) {
        commit(batch[index], contents[index]);
    }
}

void BatchFetcher::fetch_stream(Arrival& arrival) {
    Contents contents;
    if (!write_for(arrival, [&] { contents.draft = destination_.begin_file(arrival.place, arrival.file.mode); })) {
        return;
    }
    RemoteScript& cat = start("cat " + shell_quote(arrival.file.name));
    off_t size = 0;
    for (std::string bytes; !(bytes = next_output(cat)).empty(); size += std::ssize(bytes)) {
        if (!write_for(arrival, [&] { contents.draft->write(size, bytes); })) {
            return;
        }
    }
    if (finish_script(cat, far_) != 0) {
        arrival.reason = first_complaint(cat.errors());
    } else {
        commit(arrival, contents);
    }
}

} // namespace gpuvm
