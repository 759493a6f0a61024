#include "cli/output/junit.hpp"

#include "cli/output/result_file.hpp"
#include "cli/output/text_output.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/xml.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

/// Replaces the characters that XML cannot hold: control characters, U+FFFE and U+FFFF.
std::string xml_safe(std::string_view text) {
    std::string safe = printable(text);
    for (const char* forbidden : {"\xef\xbf\xbe", "\xef\xbf\xbf"}) {
        for (std::size_t at = safe.find(forbidden); at != std::string::npos; at = safe.find(forbidden, at)) {
            safe.replace(at, 3, "?");
        }
    }
    return safe;
}

/// A JUnit document with one test suite, which has a test case for each check.
class JunitSuite {
public:
    explicit JunitSuite(const std::string& name) : suite_(document_.root().child("testsuite")) {
        suite_.set("name", xml_safe(name));
    }

    XmlElement add_case(std::string_view check, const std::string& name, double seconds) {
        ++counts_["tests"];
        seconds_ += seconds;
        return suite_.add("testcase", {{"classname", fmt::format("gpuvm.{}", check)},
                                       {"name", xml_safe(name)},
                                       {"time", fmt::format("{:.3f}", seconds)}});
    }

    /// Marks a test case as not passed. `tag` is "failure" for a failed check, or "error" if `verify` could not run.
    void add_problem(XmlElement test, const std::string& tag, const Finding& finding) {
        ++counts_[tag + "s"];
        test.add(tag.c_str(), {{"type", std::string(finding.code.name)}, {"message", xml_safe(finding.message)}})
            .set_text(xml_safe(finding.summary()) + "\nfix: " + xml_safe(finding.fix));
    }

    void add(const CheckResult& check) {
        const auto requirement = protocol::value(check.metrics, metric::requirement);
        XmlElement test = add_case(check.name, requirement.empty() ? check.label() : requirement, check.seconds);
        if (check.failure) {
            add_problem(test, "failure", *check.failure);
        } else if (check.skipped) {
            ++counts_["skipped"];
            test.add("skipped", {{"message", xml_safe(*check.skipped)}});
        }
        std::string figures;
        for (const auto& [name, metric] : check.metrics) {
            figures += xml_safe(name + ": " + metric_text(name, metric)) + "\n";
        }
        if (!figures.empty()) {
            test.add("system-out").set_text(figures);
        }
        add_warnings(test, check.warnings);
    }

    void add_warnings(const std::vector<Finding>& warnings) { add_warnings(suite_, warnings); }

    std::string str() {
        for (XmlElement element : {document_.root(), suite_}) {
            for (const char* name : {"tests", "failures", "errors"}) {
                element.set(name, std::to_string(counts_[name]));
            }
            element.set("time", fmt::format("{:.3f}", seconds_));
        }
        suite_.set("skipped", std::to_string(counts_["skipped"]));
        return document_.str();
    }

private:
    static void add_warnings(XmlElement parent, const std::vector<Finding>& warnings) {
        std::string text;
        for (const Finding& warning : warnings) {
            text += xml_safe(fmt::format("warning: {} [{}]", warning.summary(), warning.code.name)) + "\n";
        }
        if (!text.empty()) {
            parent.add("system-err").set_text(text);
        }
    }

    XmlDocument document_{"<?xml version='1.0' encoding='UTF-8'?>\n<testsuites>\n  <testsuite/>\n</testsuites>\n",
                          "JUnit"};
    XmlElement suite_;
    std::map<std::string, int> counts_;
    double seconds_ = 0;
};

std::string to_junit(const Verdict& verdict) {
    const std::string target = verdict.domain.value_or(verdict.address ? verdict.address->host : "--local");
    JunitSuite suite("gpuvm verify " + target);
    for (const CheckResult& check : verdict.checks) {
        suite.add(check);
    }
    suite.add_warnings(verdict.warnings);
    return suite.str();
}

std::string to_junit(const Finding& error) {
    JunitSuite suite("gpuvm verify");
    suite.add_problem(suite.add_case("verify", "verify", 0), "error", error);
    return suite.str();
}

} // namespace

std::string unfinished_junit() {
    return to_junit({codes::interrupted, "gpuvm verify did not finish",
                     "it was interrupted, timed out or is still running",
                     "wait for it to finish, or run the command again"});
}

Verdict with_junit(const Path& path, const std::function<Verdict()>& verify) {
    if (!is_stream(path)) {
        write_result_file(path, unfinished_junit());
    }
    std::optional<Verdict> verdict;
    try {
        verdict = verify();
    } catch (const std::exception& exception) {
        write_result_file(path, to_junit(to_error(exception).finding()));
        throw;
    }
    write_result_file(path, to_junit(*verdict));
    return *verdict;
}

} // namespace gpuvm::cli
