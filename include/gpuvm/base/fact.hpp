#pragma once

#include <optional>
#include <typeinfo>
#include <utility>

namespace gpuvm {

/// Throws the `system-error` for the use of a Fact that nobody has read.
[[noreturn]] void throw_unread_fact(const std::type_info& type);

/// Something about the host that costs time to read, so that a command reads it only if it needs it. Using a fact that
/// was not read throws. A forgotten read can therefore never look like "no process holds this card".
template <typename T>
class Fact {
public:
    Fact() = default;
    Fact(T value) : value_(std::move(value)) {} // NOLINT(*-explicit-*): a value stands for the fact that has it

    Fact& operator=(T value) {
        value_ = std::move(value);
        return *this;
    }

    [[nodiscard]] bool is_known() const { return value_.has_value(); }
    /// Returns the value, or `fallback` if the fact was not read. Use it only where the fallback is a correct answer.
    [[nodiscard]] T value_or(T fallback) const { return value_.value_or(std::move(fallback)); }

    const T& operator*() const {
        require_known();
        return *value_;
    }
    T& operator*() {
        require_known();
        return *value_;
    }
    const T* operator->() const { return &**this; }
    T* operator->() { return &**this; }

    bool operator==(const Fact&) const = default;

private:
    void require_known() const {
        if (!value_) {
            throw_unread_fact(typeid(T));
        }
    }

    std::optional<T> value_;
};

} // namespace gpuvm
