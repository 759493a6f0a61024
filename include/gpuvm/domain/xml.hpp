#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct _xmlNode; // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): libxml2's name
struct _xmlDoc;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): libxml2's name

/// Reads and edits XML with libxml2, and keeps the comments and the layout of the text.
namespace gpuvm {

/// An element of an XmlDocument, or a null element. Reading from a null element gives empty results, so lookups can be
/// chained. Edits keep the indentation around them, and removing an added element restores the text.
class XmlElement {
public:
    using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

    XmlElement() = default;
    explicit XmlElement(_xmlNode* node) : node_(node) {}
    explicit operator bool() const { return node_ != nullptr; }
    bool operator==(const XmlElement&) const = default;

    [[nodiscard]] std::string_view name() const;
    /// Returns the URI of the element's namespace, which is empty if it has no namespace.
    [[nodiscard]] std::string_view name_space() const;
    [[nodiscard]] long line() const;
    [[nodiscard]] std::string text() const;
    [[nodiscard]] std::optional<std::string> attribute(const char* key) const;
    [[nodiscard]] std::size_t attribute_count() const;
    /// Returns the element and its content as XML text.
    [[nodiscard]] std::string str() const;

    [[nodiscard]] std::vector<XmlElement> children() const;
    [[nodiscard]] std::vector<XmlElement> children(std::string_view tag, std::string_view uri = "") const;
    [[nodiscard]] XmlElement child(std::string_view tag, std::string_view uri = "") const;
    /// Returns whether the element contains nothing but white space.
    [[nodiscard]] bool is_blank() const;

    void set(const char* key, const std::string& value);
    void unset(const char* key);
    /// Replaces the element's whole content with this text.
    void set_text(const std::string& text);
    /// Adds a child in this element's namespace, after `sibling` or else at the end.
    XmlElement add(const char* tag, Attributes attributes, XmlElement sibling);
    XmlElement add(const char* tag, Attributes attributes = {}) { return add(tag, attributes, XmlElement()); }
    /// Returns the first child with this tag, and adds one if there is none.
    XmlElement ensure(const char* tag) { return child(tag) ? child(tag) : add(tag); }
    /// Declares a namespace on this element, and puts the element in it.
    void declare_name_space(const char* prefix, const char* uri);
    /// Puts this element in a namespace that the root element declares. Adds that declaration if needed.
    void use_root_name_space(const char* prefix, const char* uri);
    /// Removes the element from its document. Every XmlElement that refers to it, or to an element inside it, becomes
    /// invalid.
    void remove();

private:
    _xmlNode* node_ = nullptr;
};

/// A parsed XML document, which owns its elements.
class XmlDocument {
public:
    /// Parses `text`, which must be UTF-8 already. The encoding that it declares is ignored, since `read_user_file` may
    /// have converted it from UTF-16. No DTD is accepted, so no entity is ever expanded. Throws `bad-xml`, with
    /// `source` as the name of the input.
    XmlDocument(std::string_view text, const std::string& source);
    XmlDocument(const XmlDocument& other);
    XmlDocument(XmlDocument&&) = default;
    XmlDocument& operator=(const XmlDocument&) = delete;
    XmlDocument& operator=(XmlDocument&&) = default;
    ~XmlDocument() = default;

    [[nodiscard]] XmlElement root() const;
    /// Returns the document as UTF-8 text, including its comments and unknown elements.
    [[nodiscard]] std::string str() const;

private:
    std::unique_ptr<_xmlDoc, void (*)(_xmlDoc*)> document_;
    bool has_declaration_ = false;
};

} // namespace gpuvm
