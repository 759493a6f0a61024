#pragma once

#include "guest/transfer/destination.hpp"
#include "guest/transfer/listing.hpp"

namespace gpuvm {

/// What became of a file or a symbolic link that was asked for.
struct Arrival {
    enum class State {
        /// It did not come whole, or tar failed.
        unread,
        /// It changed on the other side. `file` is how it is now.
        changed,
        /// It could not be written here.
        unwritten,
        /// It is a link that could lead out of the destination.
        left_out,
        /// It has the same contents as `sent_from`, so it is no result.
        as_sent,
        written,
    };

    FarFile file;
    /// Its place in the destination.
    Path place;
    State state = State::unread;
    /// For `unread` and `unwritten`.
    std::string reason = {};
    /// The input that it may still be. Empty if it is certainly none.
    Path sent_from = {};
};

/// Fetches listed files, a batch at a time. tar pads a file that shrinks or that it cannot read, and says so only
/// later. So a file gets its name here only once tar has succeeded, and stat has shown that the file is as listed.
class BatchFetcher {
public:
    BatchFetcher(const FarFolder& far, FarListing::Site site, Destination& destination);

    /// Takes at most `DraftNames::most_drafts` files, and sets the state of each. Throws if gpuvm is stopped, the
    /// connection is lost, or the other side has no tar.
    void fetch(std::vector<Arrival>& batch);
    /// For a file of a pseudo file system, which is read to its end.
    void fetch_stream(Arrival& arrival);

private:
    /// What has come for an arrival, and has no name yet.
    struct Contents {
        std::unique_ptr<Draft> draft;
        std::optional<std::string> link_target;
    };

    RemoteScript& start(const std::string& command);
    [[nodiscard]] std::string tar_command() const;
    /// Returns tar's complaint, if it has failed.
    std::optional<std::string> receive(const std::string& names, std::vector<Arrival>& batch,
                                       std::vector<Contents>& contents);
    /// False if no member is wanted any more.
    bool unpack(RemoteScript& tar, std::vector<Arrival>& batch, std::vector<Contents>& contents);
    void compare_with_source(const std::string& names, std::vector<Arrival>& batch, std::vector<Contents>& contents);
    void commit(Arrival& arrival, Contents& contents);

    const FarFolder& far_;
    FarListing::Site site_;
    Destination& destination_;
    /// One login serves all batches.
    std::optional<RemoteScript> shell_;
};

/// Runs a step that writes to a destination. Returns the reason if it fails.
[[nodiscard]] std::optional<std::string> failure_to_write(const std::function<void()>& step);

} // namespace gpuvm
