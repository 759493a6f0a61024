// The messages that a guest sends to its worker. An input is a list of choices, from which this target builds calls
// that are mostly well formed, and then damages some. A choice of 0 gives a valid argument.

#include "driver_double.hpp"
#include "fuzz.hpp"

#include <sys/mman.h>

#include <bitset>
#include <cstring>

namespace gpuvm::fuzz {
namespace {

namespace cuda = channel::cuda;
using channel::chunk_bytes;
using channel::Kind;
using channel::Signature;

constexpr Word first_pinned = channel::window_address + channel::first_pinned_chunk * chunk_bytes;
constexpr Word window_bytes = (channel::first_pinned_chunk + 4) * chunk_bytes;
constexpr Word limit_bytes = Word{64} << 20U;
constexpr Word longest_input = 40000;

/// Counts the forwarded calls that have succeeded, and names the others when the fuzzer ends.
struct Reach {
    std::vector<Call> forwarded;
    std::bitset<channel::signatures.size()> reached;

    Reach() {
        for (std::size_t index = 0; index < channel::signatures.size(); ++index) {
            if (channel::signatures.at(index).way != channel::Way::guest) {
                forwarded.push_back(static_cast<Call>(index));
            }
        }
    }
    Reach(const Reach&) = delete;
    Reach& operator=(const Reach&) = delete;

    ~Reach() {
        std::cerr << "Reached " << reached.count() << " of " << forwarded.size() << " functions\n";
        for (const Call call : forwarded) {
            if (!reached[static_cast<std::size_t>(call)]) {
                std::cerr << "Not reached: " << signature_of(call).symbol << '\n';
            }
        }
    }
};

/// Gives the first worker two of the share's cards, in another order than the share's.
channel::Ledger& with_two_cards(channel::Ledger& ledger) {
    ledger.accounts[0].cards = {2, {2, 0}};
    return ledger;
}

/// A guest process, with its worker and that worker's driver.
class Guest {
public:
    explicit Guest(Reach& reach)
        : reach_(reach), session_(DriverDouble::find, worker::maths::Libraries::from_folders({}), window_bytes,
                                  with_two_cards(ledger_), 0, [this] { return measure(); }) {
        ledger_.limit_bytes = limit_bytes;
        for (const Call call :
             {Call::cuDevicePrimaryCtxRetain, Call::cuStreamCreate, Call::cuEventCreate, Call::gpuvmLoadModule,
              Call::cuModuleGetFunction, Call::gpuvmLoadLibrary, Call::cuLibraryGetKernel, Call::cuGraphCreate,
              Call::cuGraphAddEmptyNode, Call::cuGraphInstantiateWithFlags, Call::cuMemPoolCreate, Call::cuMemCreate,
              Call::gpuvmPin}) {
            build(call);
            require(execute(call) == cuda::success, "a valid call succeeds");
        }
    }

    void play(std::string_view input) {
        for (choices_ = input; !choices_.empty();) {
            const Word index = byte();
            const Call call = reach_.forwarded.at((index | byte() << 8U) % reach_.forwarded.size());
            const Word oddities = byte();
            build(call);
            driver_.output_byte = static_cast<std::uint8_t>(byte());
            driver_.calls_before_failure = oddities % 8 == 1 ? static_cast<int>(byte() % 8) : -1;
            measured_bytes_ = oddities % 8 == 2 ? byte() << 19U : 0;
            message_.header.mailbox = oddities % 8 == 3 ? channel::no_mailbox : 0;
            message_.header.thread = static_cast<std::uint32_t>(oddities / 128);
            if (oddities / 8 % 4 == 1) {
                damage();
            }
            if (execute(call) == cuda::success && message_.header.function == signature_of(call).number) {
                reach_.reached.set(static_cast<std::size_t>(call));
            }
        }
    }

private:
    Word byte() {
        const Word value = choices_.empty() ? 0 : static_cast<unsigned char>(choices_.front());
        choices_.remove_prefix(choices_.empty() ? 0 : 1);
        return value;
    }

    /// Returns a small number, or one at a border, or any.
    Word number() {
        constexpr std::array<Word, 14> borders{4096,
                                               chunk_bytes,
                                               2 * chunk_bytes,
                                               limit_bytes,
                                               UINT32_MAX,
                                               Word{1} << 40U,
                                               Word{1} << 61U,
                                               UINT64_MAX,
                                               channel::window_address,
                                               first_pinned - chunk_bytes,
                                               first_pinned,
                                               first_pinned + chunk_bytes,
                                               first_pinned + 3 * chunk_bytes,
                                               first_pinned + 4 * chunk_bytes};
        const Word choice = byte();
        if (choice < 160) {
            return choice % 40;
        }
        if (choice < 250) {
            return borders.at(choice % borders.size()) + (choice < 220 ? 0 : byte() - 128);
        }
        Word any = 0;
        for (std::size_t count = 0; count < sizeof any; ++count) {
            any = any << 8U | byte();
        }
        return any;
    }

    /// Returns a handle that the worker has given out, and that may have ended since. Some have the wrong kind.
    Word handle(HandleKind kind) {
        const Word choice = byte();
        const std::vector<Word>& known =
            handles_.at(choice < 230 ? static_cast<std::size_t>(kind) : byte() % handles_.size());
        return choice >= 250 || known.empty() ? number() : known.at(known.size() - 1 - choice % known.size());
    }

    Word word_for(const channel::Argument& argument) {
        switch (argument.kind) {
        case Kind::handle:
        case Kind::ended_handle:
            return handle(argument.handle);
        case Kind::pinned:
            return first_pinned ^ number();
        case Kind::attribute:
            return number() ^ 1U;
        case Kind::count:
            return number() + 1;
        default:
            return argument.kind < Kind::in ? number() : byte() < 240 ? 1 : number();
        }
    }

    /// Returns that many words, of which the choices set a few.
    std::vector<Word> sparse_words(Word count) {
        std::vector<Word> words(count);
        for (Word changes = byte() % 8; changes > 0 && count != 0; --changes) {
            const Word at = byte() % count;
            words[at] = number();
        }
        return words;
    }

    std::vector<Word> copy_input() {
        std::vector<Word> words = sparse_words(sizeof(cuda::Copy3d) / sizeof(Word));
        cuda::Copy3d copy{};
        std::memcpy(&copy, words.data(), sizeof copy);
        for (cuda::CopySide* side : {&copy.source, &copy.target}) {
            side->type = static_cast<cuda::MemoryType>(byte() % 5 + 1);
            side->host ^= first_pinned;
        }
        for (std::size_t* extent : {&copy.width_bytes, &copy.height, &copy.depth}) {
            *extent ^= 2U;
        }
        std::memcpy(words.data(), &copy, sizeof copy);
        return words;
    }

    std::vector<Word> config_input() {
        const Word count = byte() % 3;
        std::vector<Word> words = sparse_words(sizeof(cuda::LaunchConfig) / sizeof(Word));
        words[offsetof(cuda::LaunchConfig, stream) / sizeof(Word)] = handle(HandleKind::stream);
        words[offsetof(cuda::LaunchConfig, attribute_count) / sizeof(Word)] ^= count;
        for (Word index = 0; index < count; ++index) {
            words.push_back(number());
            words.push_back(handle(HandleKind::event));
            words.resize(words.size() + sizeof(cuda::LaunchAttribute) / sizeof(Word) - 2);
        }
        return words;
    }

    /// Returns the input of an argument whose length varies.
    std::vector<Word> varying_input(Kind kind) {
        if (kind == Kind::config) {
            return config_input();
        }
        if (kind == Kind::text || kind == Kind::image) {
            return sparse_words(1 + byte() % 4);
        }
        const Word start = kind == Kind::kernel_node ? sizeof(cuda::KernelNode) : 0;
        std::vector<Word> words = sparse_words((start + all_parameter_bytes) / sizeof(Word));
        if (kind == Kind::kernel_node) {
            words[0] = handle(HandleKind::function);
            words[offsetof(cuda::KernelNode, context) / sizeof(Word)] = handle(HandleKind::context);
        }
        return words;
    }

    void build(Call call) {
        const Signature& signature = signature_of(call);
        message_.header = {0, signature.number, handle(HandleKind::context), 0};
        words_ = {};
        for (std::size_t at = 0; at < signature.count; ++at) {
            words_.at(at) = word_for(signature.arguments.at(at));
        }
        if (call == Call::gpuvmPin || call == Call::gpuvmUnpin) {
            words_[0] += first_pinned;
            words_[1] += chunk_bytes;
        }
        std::vector<Word> body(signature.count);
        for (std::size_t at = 0; at < signature.count; ++at) {
            const channel::Argument& argument = signature.arguments.at(at);
            const Word bytes = std::min(signature.input_bytes(at, words_), longest_input);
            std::vector<Word> input;
            if (argument.kind >= Kind::text) {
                input = varying_input(argument.kind);
                words_.at(at) += words_.at(at) != 0 ? input.size() * sizeof(Word) : 0;
            } else if (argument.kind == Kind::handles) {
                input.resize(bytes / sizeof(Word));
                std::ranges::generate(input, [&] { return handle(argument.handle); });
            } else if (bytes != 0) {
                input =
                    argument.kind == Kind::copy ? copy_input() : sparse_words(channel::padded(bytes) / sizeof(Word));
            }
            body.insert(body.end(), input.begin(), input.end());
        }
        std::copy_n(words_.begin(), signature.count, body.begin());
        message_.body = std::move(body);
    }

    void damage() {
        const Word how = byte() % 8;
        const Word at = byte();
        if (how == 0) {
            message_.header.function = static_cast<std::uint32_t>(number());
        } else if (how < 3) {
            message_.body.resize(at);
        } else if (!message_.body.empty()) {
            message_.body[at % message_.body.size()] = number();
        }
    }

    Result execute(Call call) {
        const Signature& signature = signature_of(call);
        words_ = {};
        std::copy_n(message_.body.begin(), std::min<std::size_t>(signature.count, message_.body.size()),
                    words_.begin());
        session_.execute(message_, answer_);
        require(answer_.outputs().size() <= channel::max_answer_bytes, "an answer has a bounded length");
        for (const channel::Tally& tally : ledger_.accounts[0].tallies) {
            require(tally.begun_bytes == tally.finished_bytes, "no allocation stays under way");
        }
        if (answer_.result == cuda::success) {
            keep_handles(signature);
        }
        return answer_.result;
    }

    void keep_handles(const Signature& signature) {
        Word offset = 0;
        for (std::size_t at = 0; at < signature.count; ++at) {
            const channel::Argument& argument = signature.arguments.at(at);
            const Word bytes = signature.output_bytes(at, words_);
            require(offset + bytes <= answer_.outputs().size(), "an answer has every output");
            if (argument.kind >= Kind::new_handle && argument.kind <= Kind::handle_list && bytes != 0) {
                Word given = 0;
                std::memcpy(&given, &answer_.outputs()[offset], sizeof given);
                require(given < first_driver_handle, "a guest gets the worker's numbers, and no handle of the driver");
                handles_.at(static_cast<std::size_t>(argument.handle)).push_back(given);
            }
            offset += channel::padded(bytes);
        }
    }

    channel::Measured measure() {
        for (channel::Tally& tally : ledger_.accounts[0].tallies) {
            tally.correction_bytes = static_cast<std::int64_t>(measured_bytes_) - tally.finished_bytes;
        }
        return static_cast<channel::Measured>(measured_bytes_ == Word{1} << 19U ? 0 : UINT8_MAX);
    }

    Reach& reach_;
    std::string_view choices_;
    Words words_ = {};
    Word measured_bytes_ = 0;
    std::array<std::vector<Word>, static_cast<std::size_t>(HandleKind::allocation) + 1> handles_;
    worker::Message message_;
    worker::Answer answer_;
    DriverDouble driver_{message_, answer_};
    channel::Ledger ledger_ = {};
    worker::Session session_;
};

} // namespace

void test_input(std::string_view input) {
    static Reach reach;
    // The window starts closed to access, as a worker has it.
    void* window = channel::in_window(0);
    require(mmap(window, window_bytes, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == window,
            "the window can be mapped");
    Guest(reach).play(input);
}

} // namespace gpuvm::fuzz
