#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct _xmlNode; // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): libxml2's name
struct _xmlDoc;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): libxml2's name

namespace gpuvm {

/// An element of an XmlDocument, or none. Reading from none gives nothing, so lookups can be chained.
/// Edits keep the indentation around them, and removing what was added restores the text.
class XmlElement {
public:
    using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

    XmlElement() = default;
    explicit XmlElement(_xmlNode* node) : node_(node) {}
    explicit operator bool() const { return node_ != nullptr; }
    bool operator==(const XmlElement&) const = default;

    [[nodiscard]] std::string_view name() const;
    /// The URI; empty for none.
    [[nodiscard]] std::string_view name_space() const;
    [[nodiscard]] long line() const;
    [[nodiscard]] std::string text() const;
    [[nodiscard]] std::optional<std::string> attribute(const char* key) const;
    [[nodiscard]] std::size_t attribute_count() const;
    /// As XML.
    [[nodiscard]] std::string str() const;

    [[nodiscard]] std::vector<XmlElement> children() const;
    [[nodiscard]] std::vector<XmlElement> children(std::string_view tag, std::string_view uri = "") const;
    [[nodiscard]] XmlElement child(std::string_view tag, std::string_view uri = "") const;
    /// No children but white space.
    [[nodiscard]] bool is_blank() const;

    void set(const char* key, const std::string& value);
    void unset(const char* key);
    /// In place of all its children.
    void set_text(const std::string& text);
    /// Adds a child in this element's namespace, after `sibling` or else at the end.
    XmlElement add(const char* tag, Attributes attributes, XmlElement sibling);
    XmlElement add(const char* tag, Attributes attributes = {}) { return add(tag, attributes, XmlElement()); }
    /// The first such child, which is added if there is none.
    XmlElement ensure(const char* tag) { return child(tag) ? child(tag) : add(tag); }
    void declare_name_space(const char* prefix, const char* uri);
    /// Puts this element in a namespace that the root declares. The declaration is added if need be.
    void use_root_name_space(const char* prefix, const char* uri);
    /// Every XmlElement for this element or one inside it becomes invalid.
    void remove();

private:
    _xmlNode* node_ = nullptr;
};

class XmlDocument {
public:
    /// Throws `bad-xml`, with `source` in the message. No DTD is accepted, and so no entity is ever expanded.
    XmlDocument(std::string_view text, const std::string& source);
    XmlDocument(const XmlDocument& other);
    XmlDocument(XmlDocument&&) = default;
    XmlDocument& operator=(const XmlDocument&) = delete;
    XmlDocument& operator=(XmlDocument&&) = default;
    ~XmlDocument() = default;

    [[nodiscard]] XmlElement root() const;
    /// UTF-8, with comments and unknown elements kept.
    [[nodiscard]] std::string str() const;

private:
    std::unique_ptr<_xmlDoc, void (*)(_xmlDoc*)> document_;
    bool has_declaration_ = false;
};

} // namespace gpuvm
