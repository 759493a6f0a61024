#pragma once

#include "gpuvm/guest/transfer/draft.hpp"

#include <functional>
#include <memory>

namespace gpuvm {

/// The next bytes of a stream. None at its end.
using ByteSource = std::function<std::string()>;

/// Reads a tar archive that nobody trusts. A damaged one, or one that breaks off, throws `copy-failed`.
class TarReader {
public:
    struct Member {
        std::string name;
        bool is_plain_file = false;
        off_t size = 0;
        /// Set for a symbolic link.
        std::optional<std::string> target;
    };

    /// A part of a file. Holes have none.
    struct Block {
        off_t offset = 0;
        std::string_view bytes;
    };

    explicit TarReader(ByteSource source);
    TarReader(const TarReader&) = delete;
    TarReader& operator=(const TarReader&) = delete;
    ~TarReader();

    /// Empty after the last.
    [[nodiscard]] std::optional<Member> next_member();
    /// Empty at the end of the present member. The bytes stay valid until the next call.
    [[nodiscard]] std::optional<Block> next_block();

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// Writes a block, but leaves a hole for each page of zeros. Only GNU tar says where a file's holes are.
void write_with_holes(Draft& pending, TarReader::Block block);

} // namespace gpuvm
