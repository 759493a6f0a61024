#include "gpuvm/guest/transfer/copy_out.hpp"

#include "gpuvm/base/text.hpp"
#include "guest/transfer/batch.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace gpuvm {
namespace {

// A file system's clock moves in steps of up to two seconds. Once it has moved, any change to a file shows in its time.
constexpr std::string_view wait_for_next_tick = R"sh(cd {} && touch . && first=$(stat -c %z .) || exit
while touch . && [ "$(stat -c %z .)" = "$first" ]; do sleep 0.01 || sleep 1; done)sh";

/// Where the input of that name came from.
Path source_of(const Path& name, const std::vector<Copy>& inputs) {
    for (const Copy& input : inputs) {
        Path source = path_below(input.source, name.lexically_relative(input.name));
        if (is_within(name, input.name) && is_present(source)) {
            return source;
        }
    }
    return {};
}

/// Each file of a batch is open until the batch ends.
std::size_t most_batch_files() {
    return std::min(DraftNames::most_drafts, static_cast<std::size_t>(sysconf(_SC_OPEN_MAX)) / 4);
}

} // namespace

/// The copy of one path.
class Receiver::Fetch {
public:
    Fetch(Receiver& receiver, const FarFolder& far, const Copy& copy, const FarListing::Site& site)
        : receiver_(receiver), copy_(copy), site_(site), destination_(receiver.root_, copy.name, receiver.drafts_),
          fetcher_(far, site, destination_) {}

    void take(FarFile file) {
        const auto input = receiver_.inputs_.find(file.outline);
        const bool looks_sent = input != receiver_.inputs_.end();
        // After a chmod or a chown, only the contents show whether a file has been written with its old time kept.
        const bool is_input = looks_sent && (input->second.version == file.version || !S_ISREG(file.mode));
        const Path place = site_.is_folder && file.name != "." ? file.name.substr(2) : "";
        Arrival arrival{std::move(file), place};
        result_.has_inputs = result_.has_inputs || is_input;
        if (S_ISDIR(arrival.file.mode)) {
            if (!is_input) {
                take_folder(arrival);
            }
        } else if (is_input) {
            has_input_file_ = true;
        } else {
            arrival.sent_from = looks_sent ? input->second.source : "";
            result_.is_present = result_.is_present || !looks_sent;
            take_file(std::move(arrival));
        }
    }

    [[nodiscard]] Fetched finish() {
        flush();
        destination_.finish();
        // A folder of inputs also changes when a file in it is made and removed again.
        result_.is_present = result_.is_present || (has_new_folder_ && !has_input_file_);
        return result_;
    }

private:
    // A batch is fetched again if one of its files fails, so a large file goes alone.
    static constexpr off_t most_batch_bytes = off_t{32} << 20U;
    static constexpr int tries_alone = 2;

    [[nodiscard]] Path name_of(const Arrival& arrival) const { return path_below(copy_.name, arrival.place); }

    [[nodiscard]] std::size_t origin_of(const Arrival& arrival) const {
        return hash_value(path_below(copy_.source, arrival.place));
    }

    void fail(const Arrival& arrival, std::string_view reason) {
        result_.failed.add(fmt::format("{} ({})", name_of(arrival).string(), reason));
    }

    void take_folder(const Arrival& arrival) {
        has_new_folder_ = true;
        const FarFile& file = arrival.file;
        if (const auto reason =
                failure_to_write([&] { destination_.make_folder(arrival.place, file.mode, file.modified); })) {
            fail(arrival, *reason);
        }
    }

    void take_file(Arrival arrival) {
        const FarFile& file = arrival.file;
        const auto earlier = receiver_.written_.find(hash_value(name_of(arrival)));
        if (earlier != receiver_.written_.end()) {
            if (earlier->second != origin_of(arrival)) {
                fail(arrival, "another path of --copy-out has put a file there");
            }
        } else if (!S_ISREG(file.mode) && !site_.is_folder) {
            fail(arrival, "it is a pipe, a socket or a device");
        } else if (!S_ISREG(file.mode) && !S_ISLNK(file.mode)) {
            result_.left_out.add(name_of(arrival).string());
        } else if (S_ISREG(file.mode) && site_.is_pseudo_file_system) {
            fetcher_.fetch_stream(arrival);
            settle(arrival);
        } else {
            enqueue(std::move(arrival));
        }
    }

    void enqueue(Arrival arrival) {
        const FarFile& file = arrival.file;
        const bool is_further_name =
            S_ISREG(file.mode) && file.has_other_names && !first_names_.emplace(file.inode, arrival.place).second;
        const off_t bytes = is_further_name ? 0 : std::min(file.size, most_batch_bytes);
        if (batch_.size() + hard_links_.size() >= most_files_ || batch_bytes_ + bytes > most_batch_bytes) {
            flush();
        }
        batch_bytes_ += bytes;
        (is_further_name ? hard_links_ : batch_).push_back(std::move(arrival));
    }

    void flush() {
        batch_bytes_ = 0;
        std::vector<Arrival> batch = std::exchange(batch_, {});
        if (!batch.empty()) {
            fetcher_.fetch(batch);
        }
        for (Arrival& arrival : batch) {
            settle_alone(std::move(arrival));
        }
        for (Arrival& arrival : std::exchange(hard_links_, {})) {
            link(arrival);
            settle_alone(std::move(arrival));
        }
    }

    /// If the link cannot be made, as on a file system without hard links, the file stays unread.
    void link(Arrival& arrival) {
        const Path first = first_names_.at(arrival.file.inode);
        if (receiver_.has_written(path_below(copy_.name, first)) &&
            !failure_to_write([&] { destination_.make_hard_link(arrival.place, first); })) {
            arrival.state = Arrival::State::written;
        }
    }

    /// A file that has not come gets further tries by itself, since another file of its batch may have been the cause.
    void settle_alone(Arrival arrival) {
        std::vector<Arrival> alone;
        const Arrival::State& state = alone.emplace_back(std::move(arrival)).state;
        for (int tries = 0; tries < tries_alone; ++tries) {
            if (state == Arrival::State::changed || (state == Arrival::State::unread && tries == 0)) {
                fetcher_.fetch(alone);
            }
        }
        settle(alone.front());
    }

    void settle(const Arrival& arrival) {
        if (arrival.state == Arrival::State::as_sent) {
            result_.has_inputs = has_input_file_ = true;
            return;
        }
        result_.is_present = true;
        if (arrival.state == Arrival::State::written) {
            receiver_.written_[hash_value(name_of(arrival))] = origin_of(arrival);
        } else if (arrival.state == Arrival::State::left_out) {
            result_.left_out.add(name_of(arrival).string());
        } else {
            fail(arrival,
                 arrival.state == Arrival::State::changed ? "it kept changing while it was read" : arrival.reason);
        }
    }

    Receiver& receiver_;
    const Copy& copy_;
    FarListing::Site site_;
    Destination destination_;
    BatchFetcher fetcher_;
    std::vector<Arrival> batch_;
    std::size_t most_files_ = most_batch_files();
    off_t batch_bytes_ = 0;
    /// Further names of files in this batch or an earlier one.
    std::vector<Arrival> hard_links_;
    /// From an inode with several names to the place of the first.
    std::unordered_map<std::string, std::string> first_names_;
    bool has_new_folder_ = false;
    bool has_input_file_ = false;
    Fetched result_;
};

void Receiver::record_inputs(const FarFolder& far, const std::vector<Copy>& copies, const std::vector<Copy>& inputs,
                             const SentNames& sent) {
    for (const Copy& copy : copies) {
        FarListing listing(far, copy.source);
        const auto& site = listing.site();
        if (!site || !(is_within(site->folder, site->work) || is_within(site->work, site->folder))) {
            continue;
        }
        while (const auto file = listing.next()) {
            const Path path = path_below(site->folder, file->name.substr(std::min<std::size_t>(file->name.size(), 2)));
            if (const Path name = path.lexically_relative(site->work); sent.contains(hash_value(name))) {
                inputs_[file->outline] = {file->version, source_of(name, inputs)};
            }
        }
        (void)listing.complaint(); // What cannot be listed now is an error of `fetch`.
    }
    if (!inputs_.empty()) {
        RemoteScript script(far.shell("sh -s"), fmt::format(wait_for_next_tick, shell_quote(far.path)));
        (void)finish_script(script, far); // An account that cannot touch its folder could not have filled it.
    }
}

Fetched Receiver::fetch(const FarFolder& far, const Copy& copy) {
    FarListing listing(far, copy.source);
    const auto& site = listing.site();
    if (!site) {
        return {};
    }
    Fetch fetch(*this, far, copy, *site);
    while (auto file = listing.next()) {
        fetch.take(std::move(*file));
    }
    Fetched result = fetch.finish();
    if (const auto complaint = listing.complaint()) {
        result.is_present = true;
        result.failed.add(fmt::format("{} ({})", copy.name.string(), *complaint));
    }
    return result;
}

bool Receiver::has_written(const Path& name) const {
    return written_.contains(hash_value(name));
}

} // namespace gpuvm
