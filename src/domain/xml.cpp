#include "gpuvm/domain/xml.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <libxml/SAX2.h>
#include <libxml/parser.h>
#include <libxml/xmlsave.h>

namespace gpuvm {
namespace {

const xmlChar* to_xml(const char* text) {
    return reinterpret_cast<const xmlChar*>(text);
}

std::string_view view(const xmlChar* text) {
    return text != nullptr ? reinterpret_cast<const char*>(text) : "";
}

std::optional<std::string> take(xmlChar* text) {
    const std::unique_ptr<xmlChar, xmlFreeFunc> owner(text, xmlFree);
    return text != nullptr ? std::optional(std::string(view(text))) : std::nullopt;
}

bool is_space(const xmlNode* node) {
    return node != nullptr && node->type == XML_TEXT_NODE && xmlIsBlankNode(node) != 0;
}

/// The line break and indentation before a node.
std::string margin_of(const xmlNode* node) {
    if (node->parent->type == XML_DOCUMENT_NODE) {
        return "\n";
    }
    const std::string_view space = is_space(node->prev) ? view(node->prev->content) : "";
    const std::size_t line_break = space.rfind('\n');
    return std::string(line_break == std::string_view::npos ? "" : space.substr(line_break));
}

xmlNode* new_text(const xmlNode* neighbour, const std::string& text) {
    return xmlNewDocText(neighbour->doc, to_xml(text.c_str()));
}

/// The first thing that is wrong with a document. libxml2 goes on after an error, and later ones mislead.
std::string& problem_of(void* parser) {
    return *static_cast<std::string*>(static_cast<xmlParserCtxt*>(parser)->_private);
}

void reject(void* parser, const std::string& why) {
    if (problem_of(parser).empty()) {
        problem_of(parser) = why;
    }
    xmlStopParser(static_cast<xmlParserCtxt*>(parser));
}

void install_guards(xmlSAXHandler& handler, int skipped_lines) {
    static thread_local int offset = 0;
    offset = skipped_lines;
    handler.setDocumentLocator = [](void* parser, auto /*locator*/) {
        static_cast<xmlParserCtxt*>(parser)->input->line += offset;
    };
    handler.serror = [](void* parser, auto* error) {
        if (error->level >= XML_ERR_ERROR && problem_of(parser).empty()) {
            problem_of(parser) = fmt::format("line {}: {}", error->line, trim(view(to_xml(error->message))));
        }
    };
    handler.internalSubset = [](void* parser, auto... /*names*/) {
        reject(parser, "it has a DOCTYPE, which is not allowed");
    };
    handler.startElementNs = [](void* parser, auto... arguments) {
        if (static_cast<xmlParserCtxt*>(parser)->nodeNr >= limits::nesting) {
            reject(parser, fmt::format("it is nested deeper than the limit of {}", limits::nesting));
        } else {
            xmlSAX2StartElementNs(parser, arguments...);
        }
    };
}

} // namespace

std::string_view XmlElement::name() const {
    return node_ != nullptr ? view(node_->name) : "";
}

std::string_view XmlElement::name_space() const {
    return node_ != nullptr && node_->ns != nullptr ? view(node_->ns->href) : "";
}

long XmlElement::line() const {
    return xmlGetLineNo(node_);
}

std::string XmlElement::text() const {
    return std::string(trim(take(xmlNodeGetContent(node_)).value_or("")));
}

std::optional<std::string> XmlElement::attribute(const char* key) const {
    return take(xmlGetNoNsProp(node_, to_xml(key)));
}

std::vector<XmlElement> XmlElement::children() const {
    std::vector<XmlElement> found;
    for (xmlNode* node = xmlFirstElementChild(node_); node != nullptr; node = xmlNextElementSibling(node)) {
        found.emplace_back(node);
    }
    return found;
}

std::vector<XmlElement> XmlElement::children(std::string_view wanted, std::string_view uri) const {
    std::vector<XmlElement> found = children();
    std::erase_if(found, [&](XmlElement one) { return one.name() != wanted || one.name_space() != uri; });
    return found;
}

XmlElement XmlElement::child(std::string_view wanted, std::string_view uri) const {
    const std::vector<XmlElement> found = children(wanted, uri);
    return found.empty() ? XmlElement() : found.front();
}

bool XmlElement::is_blank() const {
    const xmlNode* node = node_->children;
    while (is_space(node)) {
        node = node->next;
    }
    return node == nullptr;
}

void XmlElement::set(const char* key, const std::string& value) {
    xmlSetProp(node_, to_xml(key), to_xml(value.c_str()));
}

XmlElement XmlElement::add(const char* tag, Attributes attributes, XmlElement sibling) {
    const xmlNode* model = sibling ? sibling.node_ : xmlLastElementChild(node_);
    const std::string own_margin = margin_of(node_);
    const std::string margin = model != nullptr ? margin_of(model) : own_margin + (own_margin.empty() ? "" : "  ");
    if (node_->children == nullptr) {
        xmlAddChild(node_, new_text(node_, own_margin));
    }
    xmlNode* node = xmlNewDocNode(node_->doc, node_->ns, to_xml(tag), nullptr);
    if (sibling) {
        xmlAddNextSibling(sibling.node_, node);
    } else if (is_space(node_->last)) {
        xmlAddPrevSibling(node_->last, node);
    } else {
        xmlAddChild(node_, node);
    }
    xmlAddPrevSibling(node, new_text(node_, margin));

    XmlElement added(node);
    for (const auto& [key, value] : attributes) {
        added.set(key, value);
    }
    return added;
}

void XmlElement::declare_name_space(const char* prefix, const char* uri) {
    xmlSetNs(node_, xmlNewNs(node_, to_xml(uri), to_xml(prefix)));
}

void XmlElement::remove() {
    for (xmlNode* node : {is_space(node_->prev) ? node_->prev : nullptr, node_}) {
        xmlUnlinkNode(node);
        xmlFreeNode(node);
    }
    node_ = nullptr;
}

XmlDocument::XmlDocument(std::string_view text, const std::string& source) : document_(nullptr, xmlFreeDoc) {
    // XML allows nothing before its declaration, but people paste blank lines there.
    const std::string_view blank = text.substr(0, text.find('<'));
    int skipped_lines = 0;
    if (trim(blank).empty()) {
        text.remove_prefix(blank.size());
        skipped_lines = static_cast<int>(split(blank, '\n').size()) - 1;
    }
    has_declaration_ = text.starts_with("<?xml ");

    std::string problem = text.empty() ? "it is empty" : "";
    const std::unique_ptr<xmlParserCtxt, void (*)(xmlParserCtxt*)> parser(xmlNewParserCtxt(), xmlFreeParserCtxt);
    parser->_private = &problem;
    install_guards(*parser->sax, skipped_lines);
    // Editors convert a file and leave its declared encoding, so valid UTF-8 is taken for what it is.
    const int options = XML_PARSE_NONET | XML_PARSE_BIG_LINES | (is_utf8(text) ? XML_PARSE_IGNORE_ENC : 0);
    document_.reset(
        xmlCtxtReadMemory(parser.get(), text.data(), static_cast<int>(text.size()), nullptr, nullptr, options));
    if (!document_ || !problem.empty()) {
        throw Error(codes::bad_xml, source + " is not valid XML", problem,
                    "correct the file; 'virsh dumpxml --inactive DOMAIN' prints a definition");
    }
}

XmlElement XmlDocument::root() const {
    return XmlElement(xmlDocGetRootElement(document_.get()));
}

std::string XmlDocument::str() const {
    const std::unique_ptr<xmlBuffer, void (*)(xmlBuffer*)> buffer(xmlBufferCreate(), xmlBufferFree);
    {
        const std::unique_ptr<xmlSaveCtxt, int (*)(xmlSaveCtxt*)> writer(
            xmlSaveToBuffer(buffer.get(), "UTF-8", has_declaration_ ? 0 : XML_SAVE_NO_DECL), xmlSaveClose);
        xmlSaveDoc(writer.get(), document_.get());
    }
    return std::string(view(xmlBufferContent(buffer.get())));
}

} // namespace gpuvm
