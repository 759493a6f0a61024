// Only something for corrupting_cuda.cpp to link against. At run time a real driver has this library's name.
