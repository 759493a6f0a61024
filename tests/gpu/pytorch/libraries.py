"""What PyTorch does with cuBLAS, cuBLASLt, cuDNN, cuFFT, cuSOLVER and cuSPARSE, and each kind of attention."""

import torch
from torch import fft, linalg, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import cases
from cases import case, randn, with_gradients

REAL_TYPES = {"float32": torch.float32, "float64": torch.float64, "float16": torch.float16, "bf16": torch.bfloat16}
CAPABILITY = torch.cuda.get_device_capability()


def products(dtype):
    left, right, vector = randn(96, 64, dtype=dtype), randn(64, 80, dtype=dtype), randn(64, dtype=dtype)
    inputs, weight, bias = (randn(*shape, dtype=dtype, grad=True) for shape in ((4, 32, 64), (48, 64), (48,)))
    return {"mm": left @ right, "mv": left @ vector, "dot": vector @ vector, "vdot": torch.vdot(vector, vector),
            "addmm": torch.addmm(randn(96, 80, dtype=dtype), left, right, beta=0.5, alpha=-2),
            "bmm": randn(5, 16, 24, dtype=dtype) @ randn(5, 24, 8, dtype=dtype),
            "linear": with_gradients(functional.linear(inputs, weight, bias), inputs, weight, bias)}


@case
def products_tf32():
    torch.set_float32_matmul_precision("high")
    try:
        return products(torch.float32)
    finally:
        torch.set_float32_matmul_precision("highest")


@case
def products_int8():
    left, right = (torch.randint(-100, 100, (64, 64), dtype=torch.int8, device="cuda") for _ in range(2))
    return torch._int_mm(left, right.t())


def products_fp8(left_scale, right_scale):
    left, right = (randn(rows, 128).to(torch.float8_e4m3fn) for rows in (64, 32))
    return torch._scaled_mm(left, right.t(), randn(*left_scale).abs(), randn(*right_scale).abs(),
                            out_dtype=torch.bfloat16)


def through(layer, *shape, dtype=torch.float32, layout=torch.contiguous_format):
    """Returns a layer's output, its gradients and its buffers."""
    layer = layer.to("cuda", dtype)
    inputs = randn(*shape, dtype=dtype).contiguous(memory_format=layout).requires_grad_()
    return with_gradients(layer(inputs), inputs, *layer.parameters()), list(layer.buffers())


def convolutions(dtype):
    return {"1d": through(nn.Conv1d(8, 16, 5, dilation=2), 4, 8, 50, dtype=dtype),
            "2d": through(nn.Conv2d(16, 32, 3, 2, 1), 4, 16, 30, 30, dtype=dtype),
            "3d": through(nn.Conv3d(4, 8, 3), 2, 4, 10, 10, 10, dtype=dtype),
            "grouped": through(nn.Conv2d(16, 32, 3, groups=4), 4, 16, 20, 20, dtype=dtype, layout=torch.channels_last),
            "transposed": through(nn.ConvTranspose2d(16, 8, 4, 2), 4, 16, 12, 12, dtype=dtype)}


def convolution_benchmark():
    torch.backends.cudnn.benchmark = True
    try:
        return through(nn.Conv2d(32, 64, 3, padding=1), 8, 32, 28, 28)
    finally:
        torch.backends.cudnn.benchmark = False


@case
def convolution_fused():
    images, weight, bias, shape = randn(4, 16, 20, 20), randn(16, 16, 3, 3), randn(16), ((1, 1), (1, 1), (1, 1), 1)
    return (torch.cudnn_convolution_relu(images, weight, bias, *shape),
            torch.cudnn_convolution_add_relu(images, weight, images, 0.5, bias, *shape))


@case
def batch_norm():
    half = randn(8, 16, 10, 10, dtype=torch.float16).contiguous(memory_format=torch.channels_last).requires_grad_()
    return {"training": through(nn.BatchNorm2d(16), 8, 16, 10, 10),
            "evaluation": through(nn.BatchNorm2d(16).eval(), 8, 16, 10, 10),
            "3d": through(nn.BatchNorm3d(4), 2, 4, 6, 6, 6),
            "half": with_gradients(nn.BatchNorm2d(16).to("cuda")(half), half)}


def recurrent(kind, options):
    layer, inputs = kind(24, 32, num_layers=2, dropout=0.3, **options).to("cuda"), randn(12, 4, 24, grad=True)
    packed = nn.utils.rnn.pack_padded_sequence(inputs, [12, 9, 5, 2])
    return {"padded": with_gradients(layer(inputs)[0], inputs, *layer.parameters()),
            "packed": with_gradients(layer(packed)[0].data, inputs, *layer.parameters()),
            "evaluation": layer.eval()(inputs)}


def ctc_loss(labels_device):
    """cuDNN has one function for labels on the host, and another for labels on the GPU."""
    scores = randn(30, 4, 12, grad=True)
    labels, lengths, label_lengths = (torch.tensor(numbers, dtype=torch.int32, device=labels_device) for numbers in
                                      ([1 + number * 7 % 11 for number in range(26)], [30] * 4, [8, 7, 6, 5]))
    if labels_device == "cpu":
        lengths, label_lengths = lengths.tolist(), label_lengths.tolist()
    losses, _ = torch._cudnn_ctc_loss(scores.log_softmax(2), labels, lengths, label_lengths, 0, True, False)
    return with_gradients(losses, scores)


@case
def grid_sampling():
    images, theta = randn(2, 3, 16, 16, grad=True), randn(2, 2, 3, grad=True)
    grid = torch.cudnn_affine_grid_generator(theta, 2, 3, 12, 12)
    return with_gradients(functional.grid_sample(images, grid, align_corners=True), images, theta)


def attention(backend, options):
    query, key, value = (randn(2, 4, 128, 64, dtype=torch.bfloat16, grad=True) for _ in range(3))
    with sdpa_kernel(backend):
        return with_gradients(functional.scaled_dot_product_attention(query, key, value, **options()),
                              query, key, value)


def transforms(dtype):
    signal = randn(6, 16, 32, dtype=dtype, grad=True)
    spectrum = fft.rfft(signal)
    return {"rfft": with_gradients(torch.view_as_real(spectrum), signal), "irfft": fft.irfft(spectrum.detach()),
            "fft2": fft.fft2(signal), "ifft": fft.ifft(spectrum.detach(), n=16, dim=1)}


@case
def fft_of_odd_sizes():
    return (fft.fftn(randn(5, 7, 9, dtype=torch.complex64)), fft.fft(randn(3, 10007)), fft.rfft(randn(1 << 20)),
            torch.stft(randn(4000), 400, window=torch.hann_window(400, device="cuda"), return_complex=True))


# Each function gets a well-conditioned matrix, a positive definite one, and right-hand sides.
LINALG = {
    "solve": lambda a, p, b: (linalg.solve(a, b), linalg.inv(a), linalg.slogdet(a)),
    "lu": lambda a, p, b: (linalg.lu(a), linalg.lu_solve(*linalg.lu_factor(a), b)),
    "cholesky": lambda a, p, b: (torch.cholesky_solve(b, linalg.cholesky(p)),
                                 torch.cholesky_inverse(linalg.cholesky(p)), linalg.cholesky_ex(-p).info),
    "ldl": lambda a, p, b: linalg.ldl_solve(*linalg.ldl_factor(p + p.mT), b),
    "triangular": lambda a, p, b: linalg.solve_triangular(a.triu(), b, upper=True),
    "qr": lambda a, p, b: (linalg.qr(a), torch.ormqr(*torch.geqrf(a), b), linalg.lstsq(a, b).solution),
    "svd": lambda a, p, b: (linalg.svd(a), linalg.pinv(b), linalg.svdvals(a, driver="gesvd"),
                            linalg.svdvals(b, driver="gesvda")),
    "eigh": lambda a, p, b: (linalg.eigh(p), linalg.eigvalsh(p)),
    "eig": lambda a, p, b: linalg.eig(a),
}


def decompositions(function):
    """PyTorch chooses among the libraries' functions by the type, the size and the number of matrices."""
    results = {}
    for dtype in (torch.float32, torch.float64, torch.complex64):
        for batch, size in (((), 8), ((12,), 8), ((), 150)):
            general = randn(*batch, size, size, dtype=dtype) + size * torch.eye(size, device="cuda")
            results[f"{dtype} {batch} {size}"] = function(general, general @ general.mH,
                                                          randn(*batch, size, 3, dtype=dtype))
    return results


# Each function gets a dense matrix that is mostly zeros, and a full one.
SPARSE = {
    "csr_dense": lambda s, d: (s.to_sparse_csr() @ d, s.to_sparse_csr() @ d[0], d @ s.to_sparse_csc()),
    "csr_csr": lambda s, d: s.to_sparse_csr() @ s.to_sparse_csr(),
    "csr_sum": lambda s, d: s.to_sparse_csr() + s.t().contiguous().to_sparse_csr(),
    "csr_sampled": lambda s, d: torch.sparse.sampled_addmm(s.to_sparse_csr(), d, d),
    "csr_solve": lambda s, d: torch.triangular_solve(d, (s.triu(1) + (d[0].abs() + 8).diag()).to_sparse_csr())[0],
    "coo_dense": lambda s, d: with_gradients(torch.sparse.mm(s.to_sparse(), d.requires_grad_()), d),
    "coo_coo": lambda s, d: torch.sparse.mm(s.to_sparse(), s.to_sparse()),
    "coo_batched": lambda s, d: torch.bmm(torch.stack([s, s.t()]).to_sparse(), torch.stack([d, d])),
    "bsr_dense": lambda s, d: (torch.addmm(d, s.to_sparse_bsr(4), d), torch.addmv(d[0], s.to_sparse_bsr(4), d[1])),
}


def sparse_products(function):
    return [function(randn(64, 64, dtype=dtype) * (randn(64, 64) > 1), randn(64, 64, dtype=dtype))
            for dtype in (torch.float32, torch.float64)]


@case
def torchvision_kernels():
    """The wheel of torchvision has kernels of its own, and can have its own copy of the CUDA runtime."""
    from torchvision import ops
    corners = randn(50, 2).abs() * 8
    boxes = torch.cat([corners, corners + 6], 1)
    return ops.nms(boxes, randn(50), 0.4), ops.roi_align(randn(1, 3, 32, 32), [boxes], 4)


for name, dtype in {**REAL_TYPES, "complex64": torch.complex64}.items():
    cases.add(f"products_{name}", products, dtype)
if CAPABILITY >= (9, 0):
    cases.add("products_fp8", products_fp8, (), ())
    cases.add("products_fp8_by_rows", products_fp8, (64, 1), (1, 32))
for name, dtype in REAL_TYPES.items():
    cases.add(f"convolutions_{name}", convolutions, dtype)
# The fastest algorithm can be another one in each run, and some of them round to TF32.
cases.add("convolution_benchmark", convolution_benchmark, tolerance=1e-2)
cases.add("lstm", recurrent, nn.LSTM, {"bidirectional": True})
cases.add("lstm_projected", recurrent, nn.LSTM, {"proj_size": 16})
cases.add("gru", recurrent, nn.GRU, {})
cases.add("ctc_loss", ctc_loss, "cpu")
cases.add("ctc_loss_with_labels_on_the_gpu", ctc_loss, "cuda")
for name, backend in (("math", SDPBackend.MATH), ("efficient", SDPBackend.EFFICIENT_ATTENTION),
                      ("flash", SDPBackend.FLASH_ATTENTION), ("cudnn", SDPBackend.CUDNN_ATTENTION)):
    cases.add(f"attention_{name}_causal", attention, backend, lambda: {"is_causal": True})
    cases.add(f"attention_{name}_dropout", attention, backend, lambda: {"dropout_p": 0.25})
    if name != "flash":  # Flash attention takes no mask.
        cases.add(f"attention_{name}_mask", attention, backend, lambda: {"attn_mask": randn(2, 1, 128, 128) > -1})
for name in ("float32", "float64", "float16"):
    cases.add(f"fft_{name}", transforms, REAL_TYPES[name])
for name, function in LINALG.items():
    cases.add(f"linalg_{name}", decompositions, function)
for name, function in SPARSE.items():
    cases.add(f"sparse_{name}", sparse_products, function)
cases.main()
