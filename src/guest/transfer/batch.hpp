#pragma once

#include "guest/transfer/destination.hpp"
#include "guest/transfer/listing.hpp"

namespace gpuvm {

/// What became of a file or a symbolic link that was asked for.
struct FileTransfer {
    enum class State {
        /// It did not come whole, or tar failed.
        not_received,
        /// It changed on the other side. `file` is how it is now.
        changed,
        /// It could not be written here.
        write_failed,
        /// It is a link that could lead out of the destination.
        left_out,
        /// It has the same contents as `input_source`, so it is no result.
        unchanged_input,
        written,
    };

    RemoteFile file;
    /// Its place in the destination.
    Path subpath;
    State state = State::not_received;
    /// For `not_received` and `write_failed`.
    std::string reason = {};
    /// The input that it may still be. Empty if it is certainly none.
    Path input_source = {};
};

/// Fetches listed files, a batch at a time. tar pads a file that shrinks or that it cannot read, and says so only
/// later. So a file gets its name here only once tar has succeeded, and stat has shown that the file is as listed.
class BatchFetcher {
public:
    BatchFetcher(const RemoteFolder& remote, RemoteListing::Location location, Destination& destination);

    /// Takes at most `DraftNames::max_pending_files` files, and sets the state of each. Throws if gpuvm is stopped, the
    /// connection is lost, or the other side has no tar.
    void fetch(std::vector<FileTransfer>& batch);
    /// For a file of a pseudo file system, which is read to its end.
    void fetch_stream(FileTransfer& transfer);

private:
    /// What has come for an arrival, and has no name yet.
    struct Contents {
        std::unique_ptr<Draft> pending;
        std::optional<std::string> link_target;
    };

    RemoteScript& start(const std::string& command);
    [[nodiscard]] std::string tar_command() const;
    /// Returns tar's complaint, if it has failed.
    std::optional<std::string> receive(const std::string& names, std::vector<FileTransfer>& batch,
                                       std::vector<Contents>& contents);
    /// False if no member is wanted any more.
    bool unpack(RemoteScript& tar, std::vector<FileTransfer>& batch, std::vector<Contents>& contents);
    void compare_with_source(const std::string& names, std::vector<FileTransfer>& batch,
                             std::vector<Contents>& contents);
    void commit(FileTransfer& transfer, Contents& contents);

    const RemoteFolder& remote_;
    RemoteListing::Location location_;
    Destination& destination_;
    /// One login serves all batches.
    std::optional<RemoteScript> shell_;
};

/// Runs a step that writes to a destination. Returns the reason if it fails.
[[nodiscard]] std::optional<std::string> catch_write_error(const std::function<void()>& step);

} // namespace gpuvm
