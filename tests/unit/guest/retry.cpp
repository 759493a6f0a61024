#include "gpuvm/guest/retry.hpp"

#include "support/test.hpp"

namespace gpuvm::test {

TEST_CASE("a refused login is tried again when the guest has installed its key, and not before") {
    constexpr int offers_until_taken = 3;
    int offers = 0;
    std::vector<int> offers_at_login;
    const LoginTarget target{.addresses =
                                 [] {
                                     return std::vector<GuestAddress>{{"192.0.2.1", "given"}};
                                 },
                             .shell = [](const std::string&) { return Program{}; },
                             .host_key_fix = "",
                             .is_first_boot = true,
                             .install_key = [&] { return ++offers == offers_until_taken; }};
    const auto log_in = [&](const Program&, Duration) {
        offers_at_login.push_back(offers);
        return offers < offers_until_taken ? SessionResult{SessionResult::Stage::connecting, ssh_failed,
                                                           "root@192.0.2.1: Permission denied (publickey).\n"}
                                           : SessionResult{SessionResult::Stage::reporting};
    };

    CHECK(connect_with_retry(target, std::chrono::minutes(1), log_in).session.stage == SessionResult::Stage::reporting);
    CHECK(offers_at_login == std::vector{1, offers_until_taken + 1});
}

TEST_CASE("the key is installed once for all addresses, and only after an address is known") {
    int rounds = 0;
    int offers = 0;
    const auto addresses = [&] {
        return ++rounds == 1 ? std::vector<GuestAddress>{}
                             : std::vector<GuestAddress>{{"192.0.2.1", "lease"}, {"192.0.2.2", "lease"}};
    };
    const LoginTarget target{.addresses = addresses,
                             .shell = [](const std::string& host) { return Program{{host}}; },
                             .host_key_fix = "",
                             .install_key = [&] { return ++offers == 1; }};
    const auto log_in = [](const Program& shell, Duration) {
        return shell.arguments.at(0) == "192.0.2.1" ? SessionResult{SessionResult::Stage::connecting, ssh_failed,
                                                                    "ssh: connect to host: No route to host\n"}
                                                    : SessionResult{SessionResult::Stage::reporting};
    };

    CHECK(connect_with_retry(target, std::chrono::minutes(1), log_in).address.value().host == "192.0.2.2");
    CHECK(offers == 1);
}

TEST_CASE("the wrong machine at one address does not hide the right one at the next") {
    const auto addresses = [] { return std::vector<GuestAddress>{{"192.0.2.1", "lease"}, {"192.0.2.2", "agent"}}; };
    const auto reject_first = [](const std::string& host) {
        return host == "192.0.2.1" ? std::optional(Error(codes::wrong_guest, host, "", "")) : std::nullopt;
    };
    const LoginTarget target{.addresses = addresses,
                             .shell = [](const std::string& host) { return Program{{host}}; },
                             .host_key_fix = "",
                             .check_identity = reject_first};
    const auto all_answer = [](const Program&, Duration) { return SessionResult{SessionResult::Stage::reporting}; };
    const auto first_answers = [](const Program& shell, Duration) {
        return shell.arguments.at(0) == "192.0.2.1" ? SessionResult{SessionResult::Stage::reporting} : SessionResult{};
    };

    CHECK(connect_with_retry(target, Duration(), all_answer).address.value().host == "192.0.2.2");
    CHECK(thrown_by([&] { return connect_with_retry(target, Duration(), first_answers); }).code == codes::wrong_guest);
}

} // namespace gpuvm::test
