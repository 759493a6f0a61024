#include "gpuvm/guest/remote/uri.hpp"

#include "support/test.hpp"

namespace gpuvm::test {

TEST_CASE("a remote URI splits into the SSH login and the URI to open on that host") {
    const RemoteUri remote =
        RemoteUri::parse("qemu+ssh://a%40corp@[::1]:2222/system?keyfile=/my%20key&socket=/run/x%20y&no_tty=1").value();
    CHECK(remote.ssh.login.user == "a@corp");
    CHECK(remote.ssh.login.address == "::1");
    CHECK(remote.ssh.login.port == 2222);
    CHECK(remote.ssh.login.identity == "/my key");
    CHECK(remote.uri_on_host == "qemu:///system?socket=/run/x%20y");

    const RemoteUri plain = RemoteUri::parse("test+ssh://gpu_1/my%20node.xml").value();
    CHECK(plain.ssh.login.address == "gpu_1");
    CHECK_FALSE(plain.ssh.login.user);
    CHECK_FALSE(plain.ssh.login.port);
    CHECK(plain.uri_on_host == "test:///my%20node.xml");
}

TEST_CASE("only a host and the transport ssh make a remote URI") {
    for (const char* uri : {"qemu:///system", "qemu+ssh:///system", "qemu+tcp://host/system", "test:///a+ssh://b"}) {
        CHECK_FALSE(RemoteUri::parse(uri));
    }
    for (const char* uri : {"qemu+ssh://host:port/system", "qemu+ssh://host:65536/system", "qemu+ssh://a b/system"}) {
        CHECK_THROWS_AS(RemoteUri::parse(uri), Error);
    }
}

} // namespace gpuvm::test
