#pragma once

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace maths_double {

/// A handle or a descriptor. It is never freed, so that the double can tell a dead one.
struct Object {
    std::string type;
    int serial;
    /// The hash of the call that has made or filled the object.
    std::size_t origin = 0;
    /// The name of each setting and the hash of its last call, in the order of those calls.
    std::vector<std::pair<std::string, std::size_t>> settings = {};
    int mode = 0;
    void* stream = nullptr;
    /// The bytes of each attribute of a backend descriptor. A tensor has its sizes here, as `first_input`.
    std::map<int, std::string> values = {};

    static constexpr int first_input = -1;

    template <typename Item>
    [[nodiscard]] std::vector<Item> items(int attribute) {
        const std::string& bytes = values[attribute];
        std::vector<Item> all(bytes.size() / sizeof(Item));
        bytes.copy(reinterpret_cast<char*>(all.data()), all.size() * sizeof(Item));
        return all;
    }
};

/// The values of cudnnBackendAttributeType_t that hold pointers.
enum ElementType { handle_element = 0, pointer_element = 6, descriptor_element = 15 };
[[nodiscard]] long bytes_of_element(int type);

/// Returns what cudnnGetLastErrorString gives this thread.
[[nodiscard]] std::string& last_error();

} // namespace maths_double
