#pragma once

#include "gpuvm/guest/transfer/pending_file.hpp"

#include <functional>
#include <memory>

/// Reads the tar archives that another machine sends.
namespace gpuvm {

/// Returns the next bytes of a stream, or an empty string at its end.
using ByteSource = std::function<std::string()>;

/// Reads an untrusted tar archive. Its functions throw `copy-failed` if the archive is damaged or cut short.
class TarReader {
public:
    struct Member {
        std::string name;
        bool is_plain_file = false;
        off_t size = 0;
        /// The target, if the member is a symbolic link.
        std::optional<std::string> target;
    };

    /// A part of a file's data. A hole in a sparse file has no block.
    struct Block {
        off_t offset = 0;
        std::string_view bytes;
    };

    explicit TarReader(ByteSource source);
    TarReader(const TarReader&) = delete;
    TarReader& operator=(const TarReader&) = delete;
    ~TarReader();

    /// Returns the next member, or nothing after the last one.
    [[nodiscard]] std::optional<Member> next_member();
    /// Returns the next block of the current member, or nothing at its end. The bytes stay valid until the next call.
    [[nodiscard]] std::optional<Block> next_block();

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// Writes a block, but leaves a hole for each page of zeros. This keeps a file sparse if its tar is not GNU tar.
void write_with_holes(PendingFile& pending, TarReader::Block block);

} // namespace gpuvm
