"""Compares the tables of the maths libraries, and the constants of src/channel/maths.cpp, with NVIDIA's headers."""

import re
import subprocess
import tempfile
from collections import defaultdict, namedtuple

from support.api_tables import derive_maths
from support.maths_tables import LIBRARIES
from support.outcome import BUILD, TOP

Layout = namedtuple("Layout", "size is_pointer")
# The names that NVIDIA gives to the length of a list on the host.
LENGTHS = ("nbDims nbDimsRequested arrayLength batchSize rank requestedAlgoCount requestedElementCount elementCount "
           "sizeInBytes dataSize workspaceInBytesOnHost").split()
HANDLES = ("object", "new", "end", "fill", "pack")
STATUSES = {
    "cublas": "CUBLAS_STATUS_ NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE NOT_SUPPORTED EXECUTION_FAILED",
    "cublasLt": "CUBLAS_STATUS_ NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE NOT_SUPPORTED EXECUTION_FAILED",
    "cudnn": "CUDNN_STATUS_ NOT_INITIALIZED INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED BAD_PARAM NOT_SUPPORTED "
             "EXECUTION_FAILED",
    "cufft": "CUFFT_ SETUP_FAILED ALLOC_FAILED INVALID_VALUE NOT_SUPPORTED EXEC_FAILED",
    "curand": "CURAND_STATUS_ INITIALIZATION_FAILED ALLOCATION_FAILED OUT_OF_RANGE INTERNAL_ERROR LAUNCH_FAILURE",
    "cusparse": "CUSPARSE_STATUS_ NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE NOT_SUPPORTED EXECUTION_FAILED",
    "cusolver": "CUSOLVER_STATUS_ NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE NOT_SUPPORTED EXECUTION_FAILED"}
# The C types of cuDNN's elements. Each other element is an enum.
ELEMENTS = {"HANDLE": "cudnnHandle_t", "BOOLEAN": "bool", "INT64": "int64_t", "FLOAT": "float", "DOUBLE": "double",
            "VOID_PTR": "void*", "BACKEND_DESCRIPTOR": "cudnnBackendDescriptor_t", "INT32": "int32_t", "CHAR": "char",
            "FRACTION": "cudnnFraction_t"}
PROGRAM = """
    #include "gpuvm/channel/maths.hpp"
    #include <string_view>
    using namespace gpuvm::channel::maths;
    const Signature& named(std::string_view symbol) {
        const Signature* found = signatures().data();
        while (found->symbol != symbol) { ++found; }
        return *found;
    }
    long result_bytes(unsigned type) { return named("cublasNrm2Ex").extent(5, {1, 1, 1, 1, 1, 1, type}, 0).output; }
    bool has_beta_on_host(unsigned mode) { return named("cublasLtMatmul").is_on_host(7, mode); }
"""


def evaluate(includes, expressions):
    """Has the compiler work out integers with the headers of all libraries, and with gpuvm's own."""
    headers = ["cstdio", *(header for groups in derive_maths.HEADERS.values() for header in groups[-1])]
    source = (derive_maths.include_lines(headers) + PROGRAM + "int main() {"
              + "".join(f'std::printf("%ld\\n", long({one}));\n' for one in expressions) + "}")
    with derive_maths.compiler([*includes, TOP / "include"]) as command, tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "-x", "none", BUILD / "src/libgpuvm-channel.a", "-o", f"{folder}/show"], input=source,
                       text=True, check=True)
        return dict(zip(expressions, map(int, subprocess.check_output([f"{folder}/show"]).split())))


def enumerators(includes, header, prefix):
    text = next(folder / header for folder in includes if (folder / header).exists()).read_text()
    found = set(re.findall(rf"^\s*({prefix}\w+)(?: +CUDNN_DEPRECATED_ENUM)?\s*[=,]", text, re.MULTILINE))
    assert len(found) > 3, f"{header} has no {prefix}"
    return sorted(found)


def claims(includes):
    """Yields the C++ conditions that hold if gpuvm's constants are NVIDIA's."""
    for library in LIBRARIES.values():
        prefix, *names = STATUSES[library.name].split()
        yield from (f"{prefix}{name} == {status}" for name, status in zip(names, library.statuses))
    for name in enumerators(includes, "cudnn_graph.h", "CUDNN_TYPE_"):
        yield f"element_bytes({name}) == sizeof({ELEMENTS.get(name.removeprefix('CUDNN_TYPE_'), name)})"
    yield from ("+handle_element == +CUDNN_TYPE_HANDLE", "+pointer_element == +CUDNN_TYPE_VOID_PTR",
                "+descriptor_element == +CUDNN_TYPE_BACKEND_DESCRIPTOR",
                "pack_pointers_attribute == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS",
                "CUBLAS_POINTER_MODE_HOST == 0", "CUSPARSE_POINTER_MODE_HOST == 0")
    for name in enumerators(includes, "cublasLt.h", "CUBLASLT_MATMUL_DESC_"):
        holds = {"POINTER": "address", "DESCRIPTOR": "unknown"}.get(name.rpartition("_")[2], "data")
        yield f"matmul_value_of({name}) == MatmulValue::{'mode' if name.endswith('POINTER_MODE') else holds}"
    for name in enumerators(includes, "cublasLt.h", "CUBLASLT_POINTER_MODE_(?!MASK)"):
        yield f"has_beta_on_host({name}) == {int(name.endswith(('HOST', 'ZERO')))}"
    for name in enumerators(includes, "library_types.h", "CUDA_[RC]_"):
        bits = int(re.search(r"\d+", name)[0]) * (2 if name.startswith("CUDA_C") else 1)
        # A result of a type that gpuvm does not know is too large to be sent. No function of cuBLAS gives those.
        is_given = re.search(r"(16|32|64)B?F$|32I$", name)
        yield f"8 * result_bytes({name}) == {bits}" + ("" if is_given else f" || result_bytes({name}) >= 1L << 48")


def measure(includes, prototypes):
    """Returns the layouts of the types of some prototypes, and the claims about constants that are false."""
    bases = sorted({one.base for prototype in prototypes for one in (prototype.result, *prototype.parameters)}
                   - {"void"})
    questions = {base: (f"sizeof({base})", f"std::is_pointer_v<{base}>") for base in bases}
    conditions = list(claims(includes))
    values = evaluate(includes, [*conditions, *(one for pair in questions.values() for one in pair)])
    return ({"void": Layout(0, False)} | {base: Layout(*map(values.get, pair)) for base, pair in questions.items()},
            [one for one in conditions if not values[one]])


def fits_value(argument, parameter, layout):
    if argument.kind in HANDLES:
        return layout.is_pointer or parameter.base == "cufftHandle"
    if argument.kind == "stream":
        return parameter.base == "cudaStream_t"
    if argument.kind in ("float", "double") or parameter.base in ("float", "double"):
        return parameter.base == argument.kind
    is_plain = not layout.is_pointer and parameter.base != "cufftHandle"
    return is_plain and (layout.size == 8 if argument.kind == "long"
                         else argument.kind in ("int", "key", "mode") and layout.size <= 4)


def fits_pointer(argument, parameter, layout):
    if argument.kind in ("new", "get"):
        return fits_value(argument._replace(kind="stream" if argument.kind == "get" else "new"), parameter, layout)
    item_bytes = 8 if parameter.stars > 1 else layout.size
    is_scalar = bool(re.match("alpha|beta", parameter.name))
    if argument.kind == "device":
        # Sizes, scalars and what NVIDIA names after the host are never only on the device.
        return not (layout.is_pointer or parameter.base == "size_t" or is_scalar
                    or re.search("^h_|[Hh]ost", parameter.name))
    if argument.kind in ("out", "result", "scratch", "got_elements") and parameter.is_const:
        return False
    if argument.kind in ("in", "scalar", "beta", "list", "matmul_value", "elements") and not parameter.is_const:
        # These declare an input without const.
        if parameter.name not in ("paddingFill", "data", "n", "inembed", "onembed"):
            return False
    if argument.kind in ("in", "out", "scalar", "result"):
        # The parameter of a modified rotation has five numbers.
        return (argument.size or 0) == item_bytes * (5 if parameter.name == "param" else 1) and (
            argument.kind == "scalar" or not is_scalar)
    return {"list": parameter.base == "int", "beta": parameter.name == "beta", "scratch": "Host" in parameter.name}.get(
        argument.kind, argument.kind in ("matmul_value", "elements", "got_elements") and parameter.base == "void")


def fits(function, at, parameters, layouts):
    argument, parameter = function.arguments[at], parameters[at]
    if argument.other is not None:
        other = parameters[argument.other]
        if other.name not in (["resultType"] if argument.kind == "result" else LENGTHS) or other.stars:
            return False
    if function.way == "set" and not parameter.stars:
        is_key = bool(re.search("Attribute(s|Name)?_t", parameter.base))
        if (argument.kind == "mode", argument.kind == "key") != ("PointerMode" in parameter.base, is_key):
            return False
    if function.way == "guest" and parameter.stars:
        return argument.kind == "long"
    return (fits_pointer if parameter.stars else fits_value)(argument, parameter, layouts[parameter.base])


def result_of(prototype):
    result = prototype.result
    return ("text" if (result.base, result.stars) == ("char", 1) else "number" if result.base == "size_t"
            else "status" if re.search("Status_t$|^cufftResult$|^void$", result.base) and not result.stars else None)


def function_faults(functions, prototypes, layouts):
    """Yields each way in which a table differs from the prototypes of one release."""
    yield from (f"{symbol} is missing" for symbol in prototypes.keys() - functions.keys())
    for symbol in prototypes.keys() & functions.keys():
        function, prototype = functions[symbol], prototypes[symbol]
        if function.way == "no":
            yield from [f"{symbol} would return a status for a pointer"] * prototype.result.stars
        elif len(function.arguments) != len(prototype.parameters):
            yield f"{symbol} has {len(prototype.parameters)} arguments"
        elif function.returns != result_of(prototype):
            yield f"{symbol} returns {prototype.result.base}"
        else:
            yield from (f"{symbol}: {prototype.parameters[at]} is not {one.word}"
                        for at, one in enumerate(function.arguments)
                        if not fits(function, at, prototype.parameters, layouts))


def handle_faults(functions, prototypes):
    """Yields each type of handle that stands for several C types, and each C type that has several names."""
    pairs = {(one.type, parameter.base.replace("Const", "").replace("cublasLtHandle", "cublasHandle"))
             for symbol, prototype in prototypes.items() if symbol in functions
             for one, parameter in zip(functions[symbol].arguments, prototype.parameters) if one.kind in HANDLES}
    meanings = defaultdict(set)
    for word, c_type in pairs:
        meanings[word].add(c_type)
        meanings[c_type].add(word)
    yield from (f"{name} is {' and '.join(sorted(others))}" for name, others in meanings.items() if len(others) > 1)
