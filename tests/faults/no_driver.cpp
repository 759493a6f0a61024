// This empty library exists so that corrupting_cuda.cpp has something to link against. At run time, a test puts a real
// driver in its place.
