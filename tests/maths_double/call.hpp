#pragma once

#include <cstddef>

/// A double of NVIDIA's maths libraries. It computes nothing, and prints a line with all that it gets for each call.
///
/// Its outputs are a hash of all that a real library's answer can depend on: the numbers, the alignment of the
/// addresses, and the settings of the handles and descriptors.
namespace maths_double {

/// A call fails with `refused` if one of its integers is `bad_number`, or a scalar on the host starts with "fail".
inline constexpr int bad_number = 0xbad;
inline constexpr int refused = 77;

/// A handle of cuFFT is an int, and each other one is a pointer.
struct Handle {
    Handle(void* pointer); // NOLINT(google-explicit-constructor)
    Handle(int plan);      // NOLINT(google-explicit-constructor)
    struct Object* object;
};

/// One call. It has a method for each word of api/maths.txt, and one of `status`, `number` and `text` ends it.
/// A thread has one call at a time, whose state is in call.cpp, so that the generated functions compile quickly.
class Call {
public:
    Call(const char* symbol, const char* way);

    Call& integer(long value);
    Call& real(double value);
    Call& key(int value);
    Call& mode(int value);
    Call& device(const void* address);
    Call& stream(void* handle);
    Call& get_stream(void* target);

    Call& object(Handle handle, const char* type);
    Call& make(void* target, const char* type);
    Call& end(Handle handle, const char* type);
    Call& fill(Handle handle, const char* type);
    /// In a variant pack, a tensor whose ID is 100 or more is a float on the host.
    Call& pack(void* handle);

    Call& in(const void* source, long bytes);
    Call& out(void* target, long bytes);
    Call& scalar(const void* source, long bytes);
    Call& beta(const void* source, long bytes);
    Call& result(void* target, long bytes);
    Call& scratch(void* start, long bytes);
    Call& matmul_value(int attribute, const void* source, long bytes);
    Call& elements(int attribute, int type, long count, const void* source);

    int status();
    std::size_t number();
    const char* text();

private:
    struct State& state_;
};

[[nodiscard]] long bytes_of_data_type(int type);

} // namespace maths_double
