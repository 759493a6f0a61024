#include "guestlib/maths/exports/export.hpp"

const unsigned gpuvm::guestlib::maths::library_major = GPUVM_LIBRARY_MAJOR;
