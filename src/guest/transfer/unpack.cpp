#include "guest/transfer/unpack.hpp"

#include "gpuvm/guest/transfer/archive.hpp"

namespace gpuvm {

struct TarReader::State {
    ByteSource source;
    std::string bytes = {};
    Archive reader{GPUVM_ARCHIVE(read_new)(), codes::copy_failed, "read the archive"};

    static la_ssize_t refill(archive* /*reader*/, void* data, const void** start) {
        State& state = *static_cast<State*>(data);
        try {
            state.bytes = state.source();
        } catch (const Error&) {
            return -1; // No exception may pass through C.
        }
        *start = state.bytes.data();
        return static_cast<la_ssize_t>(state.bytes.size());
    }
};

TarReader::TarReader(ByteSource source) : state_(std::make_unique<State>()) {
    state_->source = std::move(source);
    const Archive& reader = state_->reader;
    reader.check(GPUVM_ARCHIVE(read_support_format_tar)(reader.get()));
    reader.check(GPUVM_ARCHIVE(read_support_format_empty)(reader.get()));
    reader.check(GPUVM_ARCHIVE(read_open)(reader.get(), state_.get(), nullptr, State::refill, nullptr));
}

TarReader::~TarReader() = default;

std::optional<TarReader::Member> TarReader::next_member() {
    archive_entry* entry = nullptr;
    const int result = GPUVM_ARCHIVE(read_next_header)(state_->reader.get(), &entry);
    if (result == ARCHIVE_EOF) {
        return std::nullopt;
    }
    state_->reader.check(result == ARCHIVE_RETRY ? ARCHIVE_FATAL : result);
    const char* name = GPUVM_ARCHIVE(entry_pathname)(entry);
    const char* target = GPUVM_ARCHIVE(entry_symlink)(entry);
    const auto kind = GPUVM_ARCHIVE(entry_filetype)(entry);
    return Member{name != nullptr ? name : "", kind == AE_IFREG && GPUVM_ARCHIVE(entry_hardlink)(entry) == nullptr,
                  GPUVM_ARCHIVE(entry_size)(entry),
                  kind == AE_IFLNK && target != nullptr ? std::optional<std::string>(target) : std::nullopt};
}

std::optional<TarReader::Block> TarReader::next_block() {
    static const auto read = GPUVM_ARCHIVE(read_data_block);
    const void* start = nullptr;
    std::size_t count = 0;
    la_int64_t offset = 0;
    const int result = read(state_->reader.get(), &start, &count, &offset);
    if (result == ARCHIVE_EOF) {
        return std::nullopt;
    }
    // While libarchive reads a file's data, even a warning means that some data is lost.
    state_->reader.check(result == ARCHIVE_OK ? ARCHIVE_OK : ARCHIVE_FATAL);
    return Block{offset, {static_cast<const char*>(start), count}};
}

void write_with_holes(PendingFile& pending, TarReader::Block block) {
    constexpr off_t page = 4096;
    while (!block.bytes.empty()) {
        const std::string_view part = block.bytes.substr(0, static_cast<std::size_t>(page - block.offset % page));
        if (part.find_first_not_of('\0') != std::string_view::npos) {
            pending.write(block.offset, part);
        }
        block.offset += std::ssize(part);
        block.bytes.remove_prefix(part.size());
    }
}

} // namespace gpuvm
