# CPack installs below a prefix of its own, and this is the one that the package has.
set(ENV{GPUVM_PACKAGE_PREFIX} /usr)
