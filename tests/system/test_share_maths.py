"""The maths libraries get through a share what they get directly, and a known call needs no round trip.

A function named `program` runs in a process of its own. tests/support/maths_program.py has the names that it can use.
"""

import ctypes
import re
import shutil

import pytest

from support.cuda_client import INVALID_HANDLE, NOT_INITIALIZED, UNKNOWN
from support.maths_exercise import call_everything, forwarded_functions, has_mode, must_wait
from support.maths_host import maths_host
from support.maths_program import (BAD_NUMBER, BAD_SCALAR, DESCRIPTOR, HANDLE, INT64, ONE, OUT, POINTER, REFUSED, ZERO,
                                   ints, longs)
from support.maths_steps import SEQUENCES, repeat_steps
from support.maths_tables import LIBRARIES, functions_of

BLAS, DNN, FFT = (LIBRARIES[name].statuses for name in ("cublas", "cudnn", "cufft"))


@pytest.fixture(scope="module")
def host():
    with maths_host() as started:
        yield started


def calls_of(run, symbol):
    """Returns the arguments of each call of a function that has reached the double."""
    return [words[2:] for words in map(str.split, run.calls) if words[1] == symbol]


def shown(value):
    return f"[{bytes(value).hex()}]"


@pytest.mark.parametrize("cuda_major, mode, nulls", [(13, 0, False), (12, 1, False), (12, 0, True), (13, 1, True)],
                         ids=["13-host", "12-device", "12-host-nulls", "13-device-nulls"])
def test_every_function_arrives_whole_and_waits_only_as_its_table_says(host, cuda_major, mode, nulls):
    direct, shared = host.both(call_everything, mode, nulls, cuda_major=cuda_major)
    for wanted, got in zip(direct.value[0], shared.value[0], strict=True):
        assert got == wanted
    functions = [one for library in LIBRARIES for one in forwarded_functions(library) if mode == 0 or has_mode(one)]
    assert {one.symbol for one in functions} <= {line.split()[1] for line in shared.calls + shared.queries}
    assert set(shared.value[1]) == {one.symbol for one in functions if must_wait(one, mode, nulls)}
    assert len(functions) > 300 and shared.errors == ""


def test_a_warm_step_of_pytorch_has_no_round_trip(host):
    direct, shared = host.both(repeat_steps, [one.__name__ for one in SEQUENCES], GPUVM_SHARE_TRACE="1")
    assert shared.value[0] == direct.value[0]
    cold, _, *warm = shared.value[1]
    assert cold > 0 and warm == [0, 0], shared.errors[-1500:]
    assert "round trip: cublasLtMatmulAlgoGetHeuristic\n" in shared.errors
    # The value is that of the time of the call, although the program has changed it before the worker has read it.
    assert [call[4] for call in calls_of(shared, "cudnnBackendExecute")] == [
        shown(ctypes.c_float(4096 * step)) for step in range(1, 5)]


def test_launch_blocking_makes_every_call_wait(host):
    assert min(host.shared(repeat_steps, ["fft"], CUDA_LAUNCH_BLOCKING="1").value[1]) >= 3


def test_an_answer_holds_only_for_the_same_settings_in_the_same_order(host):
    def program(gpu):
        handle, other_handle = gpu.cublasLtCreate(OUT), gpu.cublasCreate_v2(OUT)

        def ask(*settings, compute=68, rows=8, blas=handle, swapped=False, count=1):
            matmul = gpu.cublasLtMatmulDescCreate(OUT, compute, 0)
            for attribute, value in settings:
                gpu.cublasLtMatmulDescSetAttribute(matmul, attribute, value, ctypes.sizeof(value))
            layouts = [gpu.cublasLtMatrixLayoutCreate(OUT, 0, size, 8, 8) for size in (rows, 4)]
            a, b = reversed(layouts) if swapped else layouts
            answer = ctypes.create_string_buffer(96 * count)
            gpu.cublasLtMatmulAlgoGetHeuristic(blas, matmul, a, b, 0, 0, 0, count, answer, OUT)
            gpu.cublasLtMatmulDescDestroy(matmul)  # The next descriptor gets its number.
            return answer.raw[:8].hex()

        def ask_all():
            x, y = (3, ints(1)), (4, ints(1))
            return [ask(), ask(x), ask(y), ask(x, y), ask(y, x), ask((3, ints(2))), ask((3, ints(1, 0))),
                    *(ask((8, longs(address))) for address in (0, gpu.memory, gpu.memory + 128, gpu.memory + 2)),
                    ask(compute=69), ask(rows=9), ask(rows=8 + (1 << 32)), ask(blas=other_handle), ask(swapped=True),
                    ask(count=2)]
        answers = ask_all()
        assert ask_all() == answers
        assert ask((3, ints(7)), (4, ints(1)), (3, ints(1))) == answers[4]
        assert ask((8, longs(gpu.memory + 4096))) == answers[8]
        gpu.cublasSetMathMode(other_handle, 3)
        return [*answers, ask(blas=other_handle)]
    direct, shared = host.both(program)
    assert shared.value == direct.value and len(set(direct.value)) == len(direct.value) == len(shared.queries)


def test_an_answer_ends_when_the_library_itself_changes_a_descriptor(host):
    def program(gpu):
        handle, (data, derived) = gpu.cudnnCreate(OUT), [gpu.cudnnCreateTensorDescriptor(OUT) for _ in range(2)]
        answers = []
        for mode in 0, 1:
            gpu.cudnnDeriveBNTensorDescriptor(derived, data, mode)
            answers.append(gpu.cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle, 1, 0, 0, derived, OUT))
        return answers
    direct, shared = host.both(program)
    assert shared.value == direct.value and len(set(direct.value)) == 2


def test_a_call_is_known_only_for_the_descriptors_that_it_has_succeeded_with(host):
    def program(gpu):
        handle, pack = gpu.cudnnCreate(OUT), gpu.backend(16)

        def waits(plan):
            before = gpu.round_trips()
            gpu.cudnnBackendExecute(handle, plan, pack)
            return gpu.round_trips() > before
        engines = [gpu.backend(3, (300, INT64, number)) for number in (1, 1, 2)]
        waited = [waits(gpu.backend(5, (401, DESCRIPTOR, engine))) for engine in engines]
        # cuDNN fills in an engine that it gives, and the guest does not see with what.
        for source in engines[::2]:
            given = gpu.cudnnBackendCreateDescriptor(3, OUT)
            gpu.cudnnBackendGetAttribute(gpu.backend(5, (401, DESCRIPTOR, source)), 401, DESCRIPTOR, 1, 0, longs(given))
            waited.append(waits(gpu.backend(5, (401, DESCRIPTOR, given))))
        return waited
    assert host.shared(program).value == [True, False, True, True, True]


def test_a_call_is_new_if_any_value_or_any_byte_of_an_input_differs(host):
    def program(gpu):
        tensor, activation = gpu.cudnnCreateTensorDescriptor(OUT), gpu.cudnnCreateActivationDescriptor(OUT)
        generator, backend = gpu.curandCreateGenerator(OUT, 100), gpu.cudnnBackendCreateDescriptor(3, OUT)
        dnn, streams = gpu.cudnnCreate(OUT), [gpu.cuStreamCreate(OUT, 0) for _ in range(2)]
        # Each is a function, its arguments, and another last argument.
        calls = [("cudnnSetTensorNdDescriptor", tensor, 0, 3, ints(1, 2, 3), ints(6, 3, 1), ints(6, 3, 1 + (1 << 24))),
                 ("cudnnBackendSetAttribute", backend, 1, INT64, 2, longs(1, 2), longs(1, 3)),
                 ("cudnnSetActivationDescriptor", activation, 0, 0, ctypes.c_double(1), ctypes.c_double(-1)),
                 ("curandGenerateNormal", generator, gpu.memory, 2, *map(ctypes.c_float, (0, 1, -1))),
                 ("curandGenerate", generator, gpu.memory, 1, 1 + (1 << 32)),
                 ("cudnnSetStream", dnn, *streams)]

        def waits(*call):
            before = gpu.round_trips()
            gpu.call(*call)
            return gpu.round_trips() > before
        return [[waits(*start, last) for last in (usual, usual, usual, other)][2:] for *start, usual, other in calls]
    assert host.shared(program).value == [[False, True]] * 6


def test_a_setting_is_known_only_for_a_descriptor_in_the_same_state(host):
    def program(gpu):
        def waits(descriptor):
            before = gpu.round_trips()
            gpu.cudnnBackendSetAttribute(descriptor, 1, INT64, 1, longs(2))
            return gpu.round_trips() > before
        # The real cuDNN refuses to change the last one, which is finished.
        return [waits(gpu.cudnnBackendCreateDescriptor(3, OUT)) for _ in range(2)] + [waits(gpu.backend(3))]
    assert host.shared(program).value == [True, False, True]


def test_a_new_handle_has_nothing_of_the_one_that_had_its_number(host):
    def program(gpu):
        old = gpu.cublasCreate_v2(OUT)
        gpu.cublasSetPointerMode_v2(old, 1)
        gpu.cublasDestroy_v2(old)
        return gpu.cublasSnrm2_v2(gpu.cublasCreate_v2(OUT), 4, gpu.memory, 1, OUT)
    direct, shared = host.both(program)
    assert shared.value == direct.value


def test_two_majors_in_one_process_each_give_their_own_answers(host):
    def program(gpu):
        def ask(file, symbol):
            assert ctypes.CDLL(file)[symbol](0, answer := ints(0)) == 0
            return answer[0]
        return [ask(f"lib{name}.so.{major}", f"{name}GetProperty")
                for name, major in [("cublas", 12), ("cublas", 13), ("cufft", 12), ("cufft", 11)]]
    direct, shared = host.both(program)
    assert shared.value == direct.value and len(set(shared.value)) == 4


def test_cublaslt_has_beta_on_the_host_in_two_more_pointer_modes(host):
    def program(gpu):
        handle, matmul = gpu.cublasCreate_v2(OUT), gpu.cublasLtMatmulDescCreate(OUT, 68, 0)
        gpu.cublasSetPointerMode_v2(handle, 1)
        for mode in 4, 3, 2, 1, 0:
            gpu.cublasLtMatmulDescSetAttribute(matmul, 2, ints(mode), 4)
            alpha, beta = gpu.memory if mode else ONE, gpu.memory + 4 if mode in (1, 2) else ZERO
            gpu.cublasLtMatmul(handle, matmul, alpha, 0, 0, 0, 0, beta, *[0] * 8)
    assert [(call[2], call[7]) for call in calls_of(host.both(program)[1], "cublasLtMatmul")] == [
        *[("@+0", shown(ZERO))] * 2, *[("@+0", "@+4")] * 2, (shown(ONE), shown(ZERO))]


def test_a_call_that_has_failed_waits_again_and_changes_nothing(host):
    def program(gpu):
        handle, result = gpu.cublasCreate_v2(OUT), ints(5)
        statuses = [gpu.status("cublasSetPointerMode_v2", handle, BAD_NUMBER) for _ in range(3)]
        statuses += [gpu.status("cublasSscal_v2", handle, BAD_NUMBER, ONE, gpu.memory, 1) for _ in range(2)]
        statuses += [gpu.status("cublasGetProperty", BAD_NUMBER, OUT) for _ in range(2)]
        statuses += [gpu.status("cublasLtMatmulDescCreate", result, BAD_NUMBER, 0) for _ in range(2)]
        assert result[0] == 5
        # A library may give an output with its failure, as cuSPARSE gives the position of a zero pivot.
        statuses.append(gpu.status("cublasIsamax_v2", handle, BAD_NUMBER, gpu.memory, 1, result))
        return statuses, gpu.status("cuCtxSynchronize"), result[0]
    direct, shared = host.both(program)
    assert shared.value == direct.value and shared.value[:2] == [[REFUSED] * 10, 0] and shared.value[2] != 5


def test_the_failure_of_a_call_that_did_not_wait_reaches_the_next_wait(host):
    def program(gpu):
        handle = gpu.cublasCreate_v2(OUT)
        for alpha in ONE, BAD_SCALAR:
            gpu.cublasSscal_v2(handle, 4, alpha, gpu.memory, 1)
        waits = [gpu.status("cuStreamSynchronize", 0) for _ in range(2)]
        gpu.cublasSscal_v2(handle, 4, BAD_SCALAR, gpu.memory, 1)
        # A program may ignore a library's status, so the driver's wait fails too.
        return *waits, gpu.status("cublasSnrm2_v2", handle, 4, gpu.memory, 1, OUT), gpu.status("cuCtxSynchronize")
    run = host.shared(program)
    assert run.value == [UNKNOWN, 0, BLAS.execution_failed, UNKNOWN]
    assert f"cublasSscal_v2 failed with status {REFUSED} after it had returned" in run.errors


def test_cudnn_has_a_last_error_for_each_thread_until_it_is_read(host):
    def program(gpu):
        def read(room=100):
            gpu.cuda.cudnnGetLastErrorString(text := ctypes.create_string_buffer(b"?" * 99), ctypes.c_size_t(room))
            return text.value.decode()
        gpu.read_error = read
        tensor = gpu.cudnnCreateTensorDescriptor(OUT)
        texts = [read()]
        for room in 100, 9:
            assert gpu.status("cudnnSetTensor4dDescriptor", tensor, 0, 0, BAD_NUMBER, 1, 1, 1) == REFUSED
            gpu.cudnnCreateFilterDescriptor(OUT)
            texts += [gpu.end(gpu.begin("read_error"))[1], read(room), read()]
        return texts
    direct, shared = host.both(program)
    assert shared.value == direct.value == ["", "", "cudnnSetTensor4dDescriptor got a bad number", "", "", "cudnnSet",
                                            ""]


def test_the_labels_of_ctc_arrive_with_their_lengths(host):
    def program(gpu):
        handle, loss, tensor = gpu.cudnnCreate(OUT), gpu.cudnnCreateCTCLossDescriptor(OUT), \
            gpu.cudnnCreateTensorDescriptor(OUT)
        gpu.cudnnSetTensorNdDescriptor(tensor, 0, 3, ints(50, 3, 20), ints(60, 20, 1))
        # These labels are more than a request holds on the stack.
        lists = ints(*range(405)), ints(400, 0, 5), ints(50, 49, 48)
        size = gpu.cudnnGetCTCLossWorkspaceSize(handle, tensor, tensor, *lists, 1, loss, OUT)
        gpu.cudnnCTCLoss(handle, tensor, gpu.memory, *lists, gpu.memory + 8, tensor, gpu.memory + 16, 1, loss, 0, size)
        if gpu.round_trips():
            return [gpu.status("cudnnGetCTCLossWorkspaceSize", handle, tensor, tensor, *bad, 1, loss, OUT)
                    for bad in [(lists[0], ints(1, -1, 1), lists[2]), (0, *lists[1:]), (lists[0], 0, lists[2])]]
    direct, shared = host.direct(program), host.shared(program)
    assert [line for line in shared.calls if "GetTensorNd" not in line] == direct.calls
    assert calls_of(shared, "cudnnCTCLoss")[0][3] == shown(ints(*range(405)))
    assert shared.value == [DNN.invalid_value] * 3


def test_a_backend_attribute_fills_only_the_elements_that_it_has(host):
    def program(gpu):
        handle, inner = gpu.cudnnCreate(OUT), gpu.backend(3, (300, INT64, 7))
        outer = gpu.backend(5, (1, INT64, 11, 12), (2, HANDLE, handle), (3, DESCRIPTOR, inner))
        gpu.cudnnBackendSetAttribute(outer, 4, 24, 5, b"hello")

        def get(descriptor, attribute, kind, room, *elements):
            given = longs(*elements)
            count = gpu.cudnnBackendGetAttribute(descriptor, attribute, kind, room, OUT, given if elements else 0)
            return [count, *given]
        empty = gpu.cudnnBackendCreateDescriptor(3, OUT)
        assert get(outer, 2, HANDLE, 2, -1, -1) == [1, handle, -1] and get(outer, 3, DESCRIPTOR, 1, empty) == [1, empty]
        return [get(outer, 1, INT64, 0), get(outer, 1, INT64, 1, -1, -1), get(outer, 1, INT64, 5000, -1, -1, -1),
                get(empty, 300, INT64, 1, -1), get(outer, 4, 24, 100, 0x7f << 40), get(outer, 9, INT64, 1, -1),
                gpu.status("cudnnBackendGetAttribute", outer, BAD_NUMBER, INT64, 1, OUT, longs(0))]
    direct, shared = host.both(program)
    assert shared.value == direct.value == [[2], [2, 11, -1], [2, 11, 12, -1], [1, 7],
                                            [5, int.from_bytes(b"hello\x7f", "little")], [0, -1], REFUSED]


@pytest.mark.parametrize("suffix", ["", "Async"])
def test_cublas_copies_vectors_and_matrices_with_their_steps(host, suffix):
    def program(gpu, suffix):
        stream = [gpu.cuStreamCreate(OUT, 1)] if suffix else []

        def there_and_back(shape, sizes, steps):
            source, on_device, back = ints(*range(1, 13)), ints(*[0] * 12), ints(*[0] * 12)
            gpu.cuMemcpyHtoD_v2(gpu.memory, on_device, 48)
            gpu.call(f"cublasSet{shape}{suffix}", *sizes, 4, source, steps[0], gpu.memory, steps[1], *stream)
            gpu.call(f"cublasGet{shape}{suffix}", *sizes, 4, gpu.memory, steps[1], back, steps[2], *stream)
            gpu.cuCtxSynchronize()
            gpu.cuMemcpyDtoH_v2(on_device, gpu.memory, 48)
            return ["".join(f"{item:x}" for item in items).rstrip("0") for items in (on_device, back)]
        return [there_and_back("Vector", [3], [1, 1, 1]), there_and_back("Vector", [3], [2, 3, 1]),
                there_and_back("Matrix", [2, 3], [2, 2, 2]), there_and_back("Matrix", [2, 3], [4, 3, 2]),
                there_and_back("Matrix", [0, 3], [1, 1, 1]),
                gpu.status(f"cublasSetVector{suffix}", 3, 4, ints(1, 2, 3), 0, gpu.memory, 1, *stream),
                gpu.status(f"cublasSetMatrix{suffix}", 3, 2, 4, ints(*range(6)), 3, gpu.memory, 2, *stream)]
    assert host.shared(program, suffix).value == [["123", "123"], ["1003005", "135"], ["123456", "123456"],
                                                  ["1205609a", "12569a"], ["", ""], *[BLAS.invalid_value] * 2]


def test_each_function_of_the_guests_own_has_a_test_above():
    own = {one.symbol for library in LIBRARIES for one in functions_of(library).values() if one.is_own}
    assert {symbol for symbol in own if not re.fullmatch("cublas[GS]et(Vector|Matrix)(Async)?", symbol)} == {
        "cudnnGetLastErrorString", "cudnnCTCLoss", "cudnnGetCTCLossWorkspaceSize", "cudnnBackendGetAttribute"}


def test_a_scalar_may_cross_a_page_or_end_at_the_last_one(host):
    def program(gpu):
        import mmap
        pages = mmap.mmap(-1, 3 * 4096)
        pages[:8192] = bytes(range(256)) * 32
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        assert gpu.libc.mprotect(ctypes.c_void_p(start + 8192), 4096, 0) == 0
        handle, dnn = gpu.cublasCreate_v2(OUT), gpu.cudnnCreate(OUT)
        for offset in 4096 - 8, 8192 - 16, 8192 - 4:
            gpu.cublasScalEx(handle, 4, start + offset, 0, gpu.memory, 0, 1, 0)
        gpu.cudnnBackendExecute(dnn, 0, gpu.backend(16, (1000, INT64, 100), (1001, POINTER, start + 8192 - 4)))
    run = host.shared(program)
    assert [call[2] for call in calls_of(run, "cublasScalEx")] == [
        shown([*range(248, 256), *range(8)]), shown(range(240, 256)), shown([*range(252, 256), *bytes(12)])]
    assert calls_of(run, "cudnnBackendExecute")[0][3] == shown(range(252, 256))


def test_a_variant_pack_tells_its_values_from_the_address_of_an_empty_tensor(host):
    def program(gpu):
        handle, values = gpu.cudnnCreate(OUT), ints(7, 8)
        pack = gpu.backend(16, (1000, INT64, 100, 1, 2, 101),
                           (1001, POINTER, ctypes.addressof(values), 0, 64, ctypes.addressof(values) + 4))
        for values[0] in 9, 10:
            gpu.cudnnBackendExecute(handle, 0, pack)
    assert [(call[3], call[4], call[6]) for call in calls_of(host.shared(program), "cudnnBackendExecute")] == [
        (shown(ints(first)), "null", shown(ints(8))) for first in (9, 10)]


def test_pageable_memory_is_refused_where_a_library_takes_the_gpus(host):
    def program(gpu):
        handle, matmul, pageable = gpu.cublasCreate_v2(OUT), gpu.cublasLtMatmulDescCreate(OUT, 68, 0), ints(1, 2, 3, 4)
        statuses = [gpu.status("cublasSscal_v2", handle, 4, ONE, vector, 1)
                    for vector in (gpu.memory, gpu.allocate(16, "pinned"), pageable)]
        gpu.cublasSetPointerMode_v2(handle, 1)
        address = longs(ctypes.addressof(pageable))
        return [*statuses, gpu.status("cublasSscal_v2", handle, 4, ONE, gpu.memory, 1),
                gpu.status("cublasLtMatmulDescSetAttribute", matmul, 8, address, 8),
                gpu.status("cudnnBackendSetAttribute", gpu.backend(16), 1003, POINTER, 1, address)]
    run = host.shared(program)
    assert run.value == [0, 0, *[BLAS.invalid_value] * 3, DNN.invalid_value]
    assert len(calls_of(run, "cublasSscal_v2")) == 2
    assert re.search("cublasSscal_v2.*pageable memory.*cudaMalloc", run.errors)


def test_a_library_gets_only_its_own_live_handles_or_null(host):
    def program(gpu):
        handle, dead, tensor = gpu.cublasCreate_v2(OUT), gpu.cublasCreate_v2(OUT), gpu.cudnnCreateTensorDescriptor(OUT)
        ctypes.CDLL("libcublas.so.12").cublasCreate_v2(of_other_major := longs(0))
        plan, stream = gpu.cufftCreate(OUT), gpu.cuStreamCreate(OUT, 0)
        gpu.cufftDestroy(plan)
        gpu.cuStreamDestroy_v2(stream)
        gpu.cublasSetMathMode(dead, 1)
        gpu.cublasDestroy_v2(dead)
        result = ints(5)
        statuses = [gpu.status("cublasSnrm2_v2", bad, 4, gpu.memory, 1, result)
                    for bad in (dead, tensor, of_other_major[0], 1, handle + 1000, handle + (1 << 32), gpu.memory)]
        assert result[0] == 5
        statuses += [gpu.status("cublasDestroy_v2", dead), gpu.status("cublasSetStream_v2", handle, stream),
                     gpu.status("cublasCreate_v2", 0)]
        return [statuses, gpu.status("cufftSetStream", plan, 0), gpu.status("cublasSetMathMode", 0, 2),
                [gpu.status("cudnnBackendSetAttribute", gpu.backend(5), 1, kind, 1, longs(tensor))
                 for kind in (HANDLE, DESCRIPTOR, 1000)]]
    run = host.shared(program)
    assert run.value == [[BLAS.invalid_value] * 10, FFT.invalid_value, 0, [DNN.invalid_value] * 3]
    assert calls_of(run, "cublasSetMathMode") == [["blas#2", "1"], ["null", "2"]]
    assert not re.search("nrm2|SetStream|SetAttribute|WRONG", "\n".join(run.calls))


def test_a_matmul_attribute_that_may_hold_a_handle_is_refused(host):
    def program(gpu):
        return gpu.status("cublasLtMatmulDescSetAttribute", gpu.cublasLtMatmulDescCreate(OUT, 68, 0), 1000, longs(1), 8)
    run = host.shared(program)
    assert run.value == BLAS.not_supported and "cuBLASLt's newest attributes" in run.errors
    assert calls_of(run, "cublasLtMatmulDescSetAttribute") == []


def test_a_negative_count_is_refused(host):
    def program(gpu):
        tensor = gpu.cudnnCreateTensorDescriptor(OUT)
        return [gpu.status("cudnnSetTensorNdDescriptor", tensor, 0, -1, ints(1), ints(1)),
                gpu.status("cudnnGetTensorNdDescriptor", tensor, -1, OUT, OUT, ints(1), ints(1)),
                gpu.status("cudnnBackendGetAttribute", gpu.backend(5), 1, INT64, -1, OUT, longs(0))]
    assert host.shared(program).value == [DNN.invalid_value] * 3


def test_a_library_or_a_function_that_the_host_lacks_is_named():
    def program(gpu):
        return [gpu.status("curandCreateGenerator", OUT, 100), gpu.status("cufftCreate", OUT),
                gpu.status("cublasCreate_v2", OUT)]
    with maths_host() as lacking:
        # Without the file, the worker would find the real library on a machine that has one.
        (lacking.folder / "libcurand.so.10").write_bytes(b"")
        shutil.copy(lacking.service.build / "tests/standin/libnvidia-ml.so.1", lacking.folder / "libcufft.so.12")
        run = lacking.shared(program)
    assert run.value == [LIBRARIES["curand"].statuses.not_initialized, FFT.not_initialized, 0]
    assert re.search("cannot load NVIDIA's libcurand.so.10.*gpuvm doctor", run.errors)
    assert "libcufft.so.12 does not have cufftCreate" in run.errors


def test_each_unsupported_function_fails_and_names_itself(host):
    def program(gpu, symbols):
        # A process names only its first 64.
        parts = (symbols[start:start + 64] for start in range(0, len(symbols), 64))
        return [status for part in parts for status, _ in gpu.fork(*(["call", symbol] for symbol in part))[1]]
    functions = [one for library in LIBRARIES for one in functions_of(library).values() if one.way == "no"]
    run = host.shared(program, [one.symbol for one in functions], started=False)
    assert run.value == [LIBRARIES[one.library].statuses.not_supported for one in functions] and run.calls == []
    assert {one.symbol for one in functions} - set(re.findall(r"\w+", run.errors)) == set() != functions


def test_the_libraries_get_the_guests_variables_and_not_the_hosts():
    def program(gpu):
        gpu.cublasGetProperty(0, OUT)  # This call loads the library.
        gpu.libc.setenv(b"CUBLAS_WORKSPACE_CONFIG", b":16:8", 1)
        gpu.cublasCreate_v2(OUT)
    variables = {"NVIDIA_TF32_OVERRIDE": "0", "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
                 "CUBLAS_EMULATION_STRATEGY": "eager", "CUBLAS_EMULATE_SINGLE_PRECISION": "1",
                 "CUBLAS_EMULATE_DOUBLE_PRECISION": "1"}
    with maths_host(NVIDIA_TF32_OVERRIDE="1") as with_variable:
        runs = [with_variable.shared(program, **given) for given in ({**variables, "CUBLAS_LOGDEST_DBG": "log"}, {})]
    later = {"CUBLAS_WORKSPACE_CONFIG": ":16:8"}
    assert [dict(re.findall(r"(\w+)=(\S*)", line)) for run in runs for line in run.queries + run.calls] == [
        variables, variables | later, {}, later]


def test_the_first_call_of_a_library_starts_the_gpu(host):
    def program(gpu):
        gpu.cublasCreate_v2(OUT)
        return gpu.cuCtxGetCurrent(OUT) == gpu.cuDevicePrimaryCtxRetain(OUT, 0)
    assert host.shared(program, started=False).value is True


def test_a_guest_without_a_share_gets_a_status_and_a_text(host):
    def program(gpu):
        gpu.cuda.cublasGetStatusString.restype = ctypes.c_char_p
        gpu.cudnnGetLastErrorString(error := ctypes.create_string_buffer(b"unchanged"), 10)
        return gpu.status("cublasCreate_v2", OUT), gpu.cuda.cublasGetStatusString(1).decode(), error.value.decode()
    run = host.shared(program, started=False, GPUVM_SHARE_DEVICE=str(host.folder / "missing"))
    assert run.value == [BLAS.not_initialized, "the shared GPU is not available", ""] and "no share" in run.errors


def test_threads_get_their_own_answers(host):
    def program(gpu):
        def work(number):
            handle, answers = gpu.cudnnCreate(OUT), []
            for turn in range(150):
                tensor = gpu.cudnnCreateTensorDescriptor(OUT)
                gpu.cudnnSetTensor4dDescriptor(tensor, 0, 0, number, turn % 5, 1, 1)
                gpu.cudnnAddTensor(handle, ONE, tensor, gpu.memory + 256 * turn, ONE, tensor, gpu.memory + 256 * number)
                answers.append(gpu.cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle, 1, 0, 0, tensor, OUT))
                gpu.cudnnDestroyTensorDescriptor(tensor)
            return answers
        gpu.work = work
        return [gpu.end(thread) for thread in [gpu.begin("work", number) for number in range(4)]]
    direct, shared = host.direct(program), host.shared(program)
    assert shared.value == direct.value and [status for status, _ in shared.value] == [0] * 4
    assert sorted(re.sub(r"#\d+", "", line) for line in shared.calls) == sorted(
        re.sub(r"#\d+", "", line) for line in direct.calls)


def test_a_forked_child_gets_no_remembered_answer_and_sends_nothing(host):
    def program(gpu):
        handle = gpu.cublasCreate_v2(OUT)
        calls = [["cublasSscal_v2", handle, 4, 0, gpu.memory, 1], ["cublasGetMathMode", handle, OUT],
                 ["cuDeviceGetCount", OUT]]
        for call in calls:
            gpu.call(*call)
        in_child = gpu.fork(*(["call", *call] for call in calls))[1]
        gpu.call(*calls[0])
        return [status for status, _ in in_child]
    run = host.shared(program)
    assert run.value == [BLAS.not_initialized, BLAS.not_initialized, NOT_INITIALIZED]
    assert len(calls_of(run, "cublasSscal_v2")) == 2


def test_the_drivers_answers_end_with_an_attribute_a_module_or_a_context(host):
    def program(gpu):
        module = gpu.load()
        function = gpu.cuModuleGetFunction(OUT, module, "print_number")

        def ask(kernel=function):
            """Returns the status and the answer of two queries, and whether they have needed the worker."""
            before = gpu.round_trips()
            return [*gpu.attempt("call", "cuFuncGetAttribute", OUT, 8, kernel),
                    gpu.attempt("call", "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", OUT, kernel, 32,
                                60 << 10, 0)[1], gpu.round_trips() > before]
        answers = [ask(), ask()]
        gpu.cuFuncSetAttribute(function, 8, 64 << 10)
        answers += [ask(), ask()]
        gpu.cuFuncSetCacheConfig(function, 1)
        answers.append(ask())
        gpu.cuModuleUnload(module)
        answers += [ask(), ask(gpu.functions["print_number"])]
        gpu.cuDevicePrimaryCtxReset_v2(0)
        return [*answers, ask(gpu.functions["print_number"])]
    plain, raised, ended = [0, 48 << 10, 0], [0, 64 << 10, 1], [INVALID_HANDLE, None, None, True]
    assert host.shared(program).value == [[*plain, True], [*plain, False], [*raised, True], [*raised, False],
                                          [*raised, True], ended, [*plain, True], ended]


def test_the_remembered_state_of_a_primary_context_follows_its_changes(host):
    def program(gpu):
        gpu.cuInit(0)

        def after(*call):
            gpu.call(*call)
            state, before = gpu.cuDevicePrimaryCtxGetState(0, OUT, OUT), gpu.round_trips()
            assert gpu.cuDevicePrimaryCtxGetState(0, OUT, OUT) == state and gpu.round_trips() == before
            return state[1]
        retain, release = ("cuDevicePrimaryCtxRetain", OUT, 0), ("cuDevicePrimaryCtxRelease_v2", 0)
        return [after(*call) for call in [("cuInit", 0), retain, retain, release, release, retain,
                                          ("cuDevicePrimaryCtxReset_v2", 0), ("cublasCreate_v2", OUT)]]
    assert host.shared(program, started=False).value == [0, 1, 1, 1, 0, 1, 0, 1]


def test_a_handle_that_does_not_fit_the_share_is_refused_and_given_back():
    def program(gpu):
        first = gpu.cublasCreate_v2(OUT)
        plan = gpu.cufftCreate(OUT)
        refused = [gpu.status("cublasCreate_v2", OUT), gpu.status("cudnnCreate", OUT),
                   gpu.status("cufftMakePlan1d", plan, 8, 41, 1, OUT)]
        gpu.cublasDestroy_v2(first)
        return [*refused, gpu.status("cufftMakePlan1d", plan, 8, 41, 1, OUT)]
    with maths_host(MATHS_DOUBLE_HANDLE_BYTES=str(40 << 20)) as small:
        assert small.shared(program).value == [BLAS.out_of_memory, DNN.out_of_memory, FFT.out_of_memory, 0]


def test_a_call_is_known_only_in_the_context_in_which_it_has_succeeded():
    def program(gpu):
        def trips():
            before = gpu.round_trips()
            gpu.cudnnCreateTensorDescriptor(OUT)
            return gpu.round_trips() - before
        trips()
        known = trips()
        gpu.cuCtxSetCurrent(gpu.cuDevicePrimaryCtxRetain(OUT, 1))
        return [known, trips() > 0, trips()]
    with maths_host(STANDIN_GPUS="2") as two:
        two.share = two.service.add(64 << 20, gpus=[card["address"] for card in two.service.cards()])
        assert two.shared(program).value == [0, True, 0]


def test_a_handle_on_the_per_thread_stream_follows_the_calling_thread(host):
    def program(gpu):
        import threading
        per_thread, context, handle = 2, gpu.cuCtxGetCurrent(OUT), gpu.cublasCreate_v2(OUT)
        gpu.cublasSetStream_v2(handle, per_thread)
        gpu.cublasSetWorkspace_v2(handle, gpu.memory, 4096)

        def scale():
            gpu.cuCtxSetCurrent(context)
            for _ in range(2):
                gpu.cublasSscal_v2(handle, 1, ONE, gpu.memory, 1)
        scale()
        thread = threading.Thread(target=scale)
        thread.start()
        thread.join()
        scale()
        return gpu.cublasGetStream_v2(handle, OUT)
    run = host.shared(program)
    assert run.value == 2
    assert [line.split()[1] for line in run.calls[1:]] == [
        "cublasSetStream_v2", "cublasSetWorkspace_v2", "cublasSscal_v2", "cublasSscal_v2"] * 3
    first, other, again = (call[1] for call in calls_of(run, "cublasSetStream_v2"))
    assert first == again != other
