#pragma once

#include "worker/driver.hpp"

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

namespace gpuvm::worker {

/// Where a kernel's parameters lie.
struct KernelLayout {
    struct Parameter {
        std::size_t offset;
        std::size_t bytes;
    };
    std::vector<Parameter> parameters;
    std::size_t bytes = 0;
};

/// The driver's handles, by the numbers that the guest knows them by. A number is never used twice, and it ends with
/// its object. So the driver gets only handles that it has given to this worker, and that are alive.
class Handles {
public:
    static constexpr std::size_t limit = std::size_t{1} << 18U;

    /// The parent of a function or a module that the driver has given without saying whose it is. Such a handle ends
    /// with any module, library or context, since its object may have ended too.
    static constexpr Word unknown_parent = 1;

    /// The handles whose end also ends an object. Either may be 0.
    struct Owners {
        Word context = 0;
        Word parent = 0;
    };

    struct Entry {
        HandleKind kind;
        Word real;
        Owners owners;
    };

    [[nodiscard]] bool is_full() const;
    /// Returns the number of a new object. Throws Refusal if the table is full.
    [[nodiscard]] Word add(const Entry& entry);
    /// Returns the number that the object has, or gives it one.
    [[nodiscard]] Word find_or_add(const Entry& entry);

    /// Throws Refusal if the number is not a live handle of that kind. As in CUDA, a kernel may stand for a function.
    [[nodiscard]] Entry at(Word number, HandleKind kind) const;
    /// Returns the driver's handle. Null and the legacy stream are themselves.
    [[nodiscard]] Word real(Word number, HandleKind kind) const;
    /// Returns the driver's handle of a context, or null if it has ended.
    [[nodiscard]] Word real_context_or_null(Word number) const;
    /// Returns 0 if the guest has no number for the driver's handle.
    [[nodiscard]] Word number_of(HandleKind kind, Word real) const;
    [[nodiscard]] std::vector<Word> all_real(HandleKind kind) const;

    /// Returns the layout of a function or a kernel, which it asks the driver for once. Throws Refusal.
    [[nodiscard]] std::shared_ptr<const KernelLayout> layout(Word number, const Driver& driver);

    /// Removes a handle, with those that end with it.
    void remove(Word number);
    /// Removes what a context owns, and leaves the context.
    void empty_context(Word context);

private:
    struct Record {
        Entry entry;
        std::set<Word> children = {};
        std::shared_ptr<const KernelLayout> layout = {};
        /// An allocation has one for its creation, and one for each cuMemRetainAllocationHandle.
        std::size_t references = 1;
    };

    [[nodiscard]] const Record& record(Word number, HandleKind kind) const;
    Word insert(const Entry& entry);
    void erase(Word number);
    void erase_orphans();

    mutable std::mutex mutex_;
    /// The numbers look like aligned pointers, and are far from the special streams.
    Word next_number_ = 0x10000;
    std::unordered_map<Word, Record> records_;
    std::map<std::pair<HandleKind, Word>, Word> numbers_;
    /// The handles with an unknown parent.
    std::vector<Word> orphans_;
};

} // namespace gpuvm::worker
