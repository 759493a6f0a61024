// The messages for the maths libraries that a guest sends to its worker. An input is a list of choices, from which this
// target builds calls that are mostly well formed, and then damages some. A choice of 0 gives a valid argument.

#include "fuzz.hpp"
#include "library_double.hpp"

#include <set>

namespace gpuvm::fuzz {
namespace {

namespace cuda = channel::cuda;
namespace wire = channel::maths;
using wire::Kind;
using wire::Way;

constexpr Word longest_input = 20000;
/// The guest uses few numbers for its objects, so that a call often names one that has ended, or has another type.
constexpr Word object_numbers = 64;

/// Counts the forwarded calls that have succeeded.
struct Reach {
    std::vector<const Signature*> forwarded;
    /// The calls that change what the decoder knows, or that have handles in a buffer. They are few among many.
    std::vector<const Signature*> stateful;
    std::set<const Signature*> reached;

    Reach() {
        const auto is_stateful = [](const wire::Argument& one) {
            return one.kind == Kind::mode || one.kind == Kind::pack || one.kind == Kind::beta ||
                   one.kind == Kind::stream || one.kind == Kind::got_stream || one.kind == Kind::matmul_value ||
                   one.kind == Kind::elements || one.kind == Kind::got_elements;
        };
        for (const Signature& signature : wire::signatures()) {
            if (signature.way != Way::guest) {
                forwarded.push_back(&signature);
            }
            if (std::ranges::any_of(signature.arguments, is_stateful)) {
                stateful.push_back(&signature);
            }
        }
    }
    Reach(const Reach&) = delete;
    Reach& operator=(const Reach&) = delete;
    ~Reach() { std::cerr << "Reached " << reached.size() << " of " << forwarded.size() << " functions\n"; }
};

channel::Ledger& with_one_card(channel::Ledger& ledger) {
    ledger.accounts[0].cards = {1, {0}};
    return ledger;
}

/// A guest process, with its worker and that worker's libraries. The worker's driver has no function.
class Guest {
public:
    explicit Guest(Reach& reach)
        : reach_(reach), session_([](const char* /*symbol*/) { return nullptr; }, LibraryDouble::find,
                                  channel::first_pinned_chunk * channel::chunk_bytes, with_one_card(ledger_), 0,
                                  [this] { return measure(); }),
          stream_(session_.handles.add({channel::HandleKind::stream, driver_stream, {}})) {
        ledger_.limit_bytes = 1;
    }

    void play(std::string_view input) {
        for (choices_ = input; !choices_.empty();) {
            const Word oddities = byte();
            const auto& calls = oddities % 2 == 0 ? reach_.forwarded : reach_.stateful;
            const Word index = byte();
            const Signature& signature = *calls.at((index | byte() << 8U) % calls.size());
            build(signature, oddities / 2 % 8 == 1 ? signature.library->oldest_major : signature.library->newest_major);
            libraries_.fails = oddities / 16 == 1;
            is_full_ = oddities / 16 == 2;
            message_.header.mailbox = oddities / 16 == 3 ? channel::no_mailbox : 0;
            if (oddities / 16 == 4 || oddities / 16 == 5) {
                damage();
            }
            execute(signature);
        }
    }

private:
    /// What the guest believes of an object.
    struct Object {
        Word number = 0;
        unsigned mode = 0;
        Word host_values = 0;
    };

    Word byte() {
        const Word value = choices_.empty() ? 0 : static_cast<unsigned char>(choices_.front());
        choices_.remove_prefix(choices_.empty() ? 0 : 1);
        return value;
    }

    /// Returns a small number, or one at a border, or any.
    Word number() {
        constexpr std::array<Word, 9> borders{wire::max_host_values,
                                              wire::pack_pointers_attribute,
                                              wire::object_limit,
                                              INT32_MAX,
                                              Word{1} << 32U,
                                              Word{1} << 40U,
                                              Word{1} << 60U,
                                              Word{1} << 61U,
                                              UINT64_MAX};
        const Word choice = byte();
        if (choice < 180) {
            return choice % 45;
        }
        if (choice < 250) {
            return borders.at(choice % borders.size()) + (choice < 225 ? 0 : byte() % 8 - 4);
        }
        Word any = 0;
        for (std::size_t count = 0; count < sizeof any; ++count) {
            any = any << 8U | byte();
        }
        return any;
    }

    /// Returns the guest's newest object of a type, which it makes if it has none.
    Object& object_of(std::uint8_t type, unsigned major) {
        Object& object = objects_[{type, major}];
        if (object.number == 0) {
            const Signature& maker = **std::ranges::find_if(reach_.forwarded, [&](const Signature* one) {
                return std::ranges::any_of(one->arguments, [&](const wire::Argument& argument) {
                    return argument.kind == Kind::made && argument.type == type;
                });
            });
            const std::string_view choices = std::exchange(choices_, {});
            build(maker, major);
            libraries_.fails = is_full_ = false;
            execute(maker);
            choices_ = choices;
        }
        return object;
    }

    Word word_for(const Signature& signature, std::size_t at, unsigned major, unsigned mode) {
        const wire::Argument& argument = signature.arguments[at];
        if (wire::is_object(argument.kind)) {
            const Object& object = object_of(argument.type, major);
            return byte() >= 230 ? number()
                                 : object.number | (argument.kind == Kind::pack ? object.host_values << 32U : 0);
        }
        const Kind last = signature.arguments.back().kind;
        if (at == wire::element_type_at && (last == Kind::elements || last == Kind::got_elements) && byte() < 200) {
            return std::array{wire::pointer_element, wire::descriptor_element, wire::handle_element}.at(byte() % 3);
        }
        switch (argument.kind) {
        case Kind::made:
            return byte() < 230 ? 1 + made_++ % object_numbers : number();
        case Kind::stream:
            return byte() < 200 ? stream_ : number();
        case Kind::key:
            return last == Kind::elements && byte() < 128 ? wire::pack_pointers_attribute : number();
        case Kind::scratch:
            return byte() < 200 ? 1 : 0;
        default:
            return signature.is_on_host(at, mode) && byte() < 230 ? 1 : number();
        }
    }

    /// Returns that many bytes and their padding, of which the choices set a few words.
    std::vector<Word> input_of(Word bytes) {
        std::vector<Word> words(channel::round_up(std::min(bytes, longest_input), wire::alignment) / sizeof(Word));
        for (Word changes = words.empty() ? 0 : byte() % 4; changes > 0; --changes) {
            const Word at = byte() % words.size();
            words[at] = byte() < 128 ? 1 : number(); // 1 names the first object, or the first value of a variant pack.
        }
        return words;
    }

    void build(const Signature& signature, unsigned major) {
        wire::Words words{};
        unsigned mode = 0;
        for (std::size_t at = 0; at < signature.arguments.size(); ++at) {
            words.at(at) = word_for(signature, at, major, mode);
            mode = at == signature.mode_at ? objects_[{signature.arguments[at].type, major}].mode : mode;
        }
        message_.header = {0, signature.number, 0, 0};
        message_.body.assign(1, major);
        message_.body.insert(message_.body.end(), words.begin(), words.begin() + std::ssize(signature.arguments));
        message_.body.resize(channel::round_up(message_.body.size(), wire::alignment / sizeof(Word)));
        for (std::size_t at = 0; at < signature.arguments.size(); ++at) {
            const std::vector<Word> input = input_of(signature.extent(at, words, mode).input);
            message_.body.insert(message_.body.end(), input.begin(), input.end());
        }
    }

    void damage() {
        const bool cuts = byte() % 2 == 0;
        const Word at = byte() % message_.body.size();
        if (cuts) {
            message_.body.resize(at);
        } else {
            message_.body[at] = number();
        }
    }

    void execute(const Signature& signature) {
        const std::vector<Word> sent = message_.body;
        const std::size_t objects_before = libraries_.live_objects();
        libraries_.note_message();
        session_.execute(message_, answer_);
        const std::span<const std::byte> outputs = answer_.outputs();
        require(outputs.size() <= channel::max_answer_bytes + sizeof(wire::Note), "an answer has a bounded length");
        require(outputs.empty() || message_.header.mailbox == channel::no_mailbox || outputs.back() == std::byte{0},
                "the text of a note has its end");
        if (answer_.result != cuda::success) {
            require(libraries_.live_objects() == objects_before, "a call that fails makes and ends no object");
            return;
        }
        reach_.reached.insert(&signature);
        if (message_.header.mailbox != channel::no_mailbox) {
            check_given_handles(signature, sent);
        }
        learn(signature, sent);
    }

    /// A handle or a stream is the last output of its call.
    void check_given_handles(const Signature& signature, std::span<const Word> sent) {
        const Kind kind = signature.arguments.empty() ? Kind::int32 : signature.arguments.back().kind;
        const Word type = kind == Kind::got_elements ? static_cast<std::uint32_t>(sent[1 + wire::element_type_at]) : 1;
        if (kind == Kind::got_stream || type == wire::handle_element || type == wire::descriptor_element) {
            const std::span<const std::byte> outputs = answer_.outputs();
            for (const Word given : std::span(reinterpret_cast<const Word*>(outputs.data()), outputs.size() / 8)) {
                require(given - driver_stream >= driver_stream, "a guest gets no handle of the driver or a library");
            }
        }
    }

    /// Follows a call that has succeeded, by asking the worker. This only helps the next calls to be well formed.
    void learn(const Signature& signature, std::span<const Word> sent) {
        const auto major = static_cast<unsigned>(sent.front());
        for (std::size_t at = 0; at < signature.arguments.size(); ++at) {
            const wire::Argument& argument = signature.arguments[at];
            const Word number = sent[1 + at];
            if (argument.kind == Kind::made || (argument.kind == Kind::ended && byte() % 2 == 0)) {
                objects_[{argument.type, major}] = {argument.kind == Kind::made ? number : 0};
            } else if (at == 0 && signature.way == Way::set && number != 0) {
                const worker::maths::Object known = session_.maths_objects.at(number, argument.type, major);
                objects_[{argument.type, major}] = {number, known.mode,
                                                    known.host_values ? known.host_values->size() : 0};
            }
        }
    }

    channel::Measured measure() {
        ledger_.accounts[0].tallies[0].correction_bytes = is_full_ ? 2 : 0;
        return channel::Measured{1};
    }

    Reach& reach_;
    std::string_view choices_;
    bool is_full_ = false;
    Word made_ = 0;
    /// The objects by their type and major version.
    std::map<std::pair<std::uint8_t, unsigned>, Object> objects_;
    worker::Message message_;
    worker::Answer answer_;
    LibraryDouble libraries_{message_, answer_};
    channel::Ledger ledger_ = {};
    worker::Session session_;
    Word stream_;
};

} // namespace

void test_input(std::string_view input) {
    static Reach reach;
    Guest(reach).play(input);
}

} // namespace gpuvm::fuzz
