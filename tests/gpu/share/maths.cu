#include "transcript.cuh"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cufft.h>
#include <curand.h>
#include <cusolverDn.h>
#include <cusparse.h>

#include <cmath>
#include <thread>

// The toolkit's maths libraries, through the calls that PyTorch does not make.
namespace {

constexpr int size = 64;
constexpr int items = size * size;

/// Small whole numbers, whose sums and products are exact.
struct Matrix : OnDevice<float> {
    std::vector<float> values;

    explicit Matrix(Word seed) : OnDevice<float>(items), values(items) {
        for (int index = 0; index < items; ++index) {
            values[index] = static_cast<float>(pattern(seed, index) % 7) - 3;
        }
        OK(cublasSetMatrix(size, size, sizeof(float), values.data(), size, data, size));
    }
};

template <typename Item>
std::uint32_t bits(const OnDevice<Item>& memory) {
    OK(cudaDeviceSynchronize());
    return digest(download(reinterpret_cast<const Word*>(memory.data), memory.count * sizeof(Item) / sizeof(Word)));
}

struct Blas {
    cublasHandle_t handle = nullptr;

    Blas() { OK(cublasCreate(&handle)); }
    ~Blas() { cublasDestroy(handle); }
    operator cublasHandle_t() const { return handle; }
};

void blas_scalars_on_either_side() {
    const Blas blas;
    const Matrix x(1);
    const Matrix y(2);
    float expected = 0;
    for (int index = 0; index < items; ++index) {
        expected += x.values[index] * y.values[index];
    }
    float dot = 0;
    OK(cublasSdot(blas, items, x.data, 1, y.data, 1, &dot));
    EXPECT(dot == expected);
    int largest = 0;
    OK(cublasIsamax(blas, items, x.data, 1, &largest));
    SHOW(largest);
    for (const float alpha : {2.0F, -1.0F, 3.0F}) {
        OK(cublasSaxpy_64(blas, items, &alpha, x.data, 1, y.data, 1));
    }
    EXPECT(y.first() == y.values[0] + 4 * x.values[0]);

    const OnDevice<float> result;
    const Pinned<float> pinned;
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSdot(blas, items, x.data, 1, x.data, 1, result.data));
    OK(cublasSasum(blas, items, x.data, 1, pinned.data));
    OK(cublasSscal(blas, items, result.data, y.data, 1));
    SHOW(bits(y));
    SHOW(pinned[0]);
}

void blas_settings_and_errors() {
    const Blas blas;
    const Stream stream;
    OK(cublasSetStream(blas, stream));
    cudaStream_t found = nullptr;
    OK(cublasGetStream(blas, &found));
    EXPECT(found == stream);
    for (const cublasMath_t wanted : {CUBLAS_TF32_TENSOR_OP_MATH, CUBLAS_DEFAULT_MATH, CUBLAS_TF32_TENSOR_OP_MATH}) {
        cublasMath_t mode{};
        OK(cublasSetMathMode(blas, wanted));
        OK(cublasGetMathMode(blas, &mode));
        EXPECT(mode == wanted);
    }
    SHOW(cublasSetPointerMode(blas, static_cast<cublasPointerMode_t>(9)));
    std::puts(cublasGetStatusName(CUBLAS_STATUS_INVALID_VALUE));

    const Matrix matrix(3);
    std::vector<float> row(size);
    OK(cublasGetVector(size, sizeof(float), matrix.data + 1, size, row.data(), 1));
    EXPECT(row[5] == matrix.values[1 + 5 * size]);
}

/// Each thread holds its own stream up, so a product on any other stream would run before its input is there.
void blas_follows_the_per_thread_stream() {
    const Blas blas;
    OK(cublasSetStream(blas, cudaStreamPerThread));
    const Matrix input(10);
    const OnDevice<float> doubled(items);
    const float two = 2;
    OK(cublasSscal(blas, items, &two, doubled.data, 1));
    load_common_kernels();
    OK(cudaDeviceSynchronize());
    const Pinned<> flag(2);
    std::thread([&] {
        hold<<<1, 1, 0, cudaStreamPerThread>>>(flag.data);
        cudaMemcpyAsync(doubled.data, input.data, items * sizeof(float), cudaMemcpyDeviceToDevice, cudaStreamPerThread);
        cublasSscal(blas, items, &two, doubled.data, 1);
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        flag[0] = 1;
        cudaStreamSynchronize(cudaStreamPerThread);
    }).join();
    const std::vector<float> found = doubled.read();
    for (int index = 0; index < items; ++index) {
        EXPECT(found[index] == 2 * input.values[index]);
    }
    cudaStream_t stream = nullptr;
    OK(cublasGetStream(blas, &stream));
    SHOW(stream == cudaStreamPerThread);
}

void lt_products_with_changing_descriptors() {
    cublasLtHandle_t lt = nullptr;
    OK(cublasLtCreate(&lt));
    const Matrix left(4);
    const Matrix right(5);
    const Matrix product(6);
    for (const Word round : {0, 1, 2, 3}) {
        cublasLtMatmulDesc_t matmul = nullptr;
        cublasLtMatrixLayout_t layout = nullptr;
        OK(cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, size, size, size));
        const cublasOperation_t operation = round % 2 == 0 ? CUBLAS_OP_N : CUBLAS_OP_T;
        const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
        const float* bias = left.data + round * size;
        OK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_TRANSA, &operation, sizeof operation));
        OK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
        OK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
        const float* kept = nullptr;
        OK(cublasLtMatmulDescGetAttribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &kept, sizeof kept, nullptr));
        EXPECT(kept == bias);
        const float alpha = 1;
        const float beta = 0;
        OK(cublasLtMatmul(lt, matmul, &alpha, left.data, layout, right.data, layout, &beta, product.data, layout,
                          product.data, layout, nullptr, nullptr, 0, nullptr));
        OK(cublasLtMatrixLayoutDestroy(layout));
        OK(cublasLtMatmulDescDestroy(matmul));
        SHOW(bits(product));
    }
    OK(cublasLtDestroy(lt));
}

void random_numbers() {
    for (const curandRngType_t type : {CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_PHILOX4_32_10}) {
        curandGenerator_t generator = nullptr;
        OK(curandCreateGenerator(&generator, type));
        OK(curandSetPseudoRandomGeneratorSeed(generator, 0x123456789));
        const OnDevice<float> floats(items);
        const OnDevice<double> doubles(items);
        const OnDevice<> counts(items);
        for (int round = 0; round < 2; ++round) {
            OK(curandGenerateNormal(generator, floats.data, items, 100, 0.5F));
            OK(curandGenerateLogNormalDouble(generator, doubles.data, items, 1, 0.25));
            OK(curandGeneratePoisson(generator, counts.data, items, 4.5));
            EXPECT(std::abs(floats.first() - 100) < 4);
            SHOW(bits(floats) ^ bits(doubles) ^ bits(counts));
        }
        SHOW(curandGenerateNormal(generator, floats.data, 3, 0, 1));
        OK(curandDestroyGenerator(generator));
    }
}

void fourier_transform() {
    const Matrix signal(7);
    const OnDevice<cufftComplex> spectrum(size * (size / 2 + 1));
    cufftHandle plan = 0;
    OK(cufftPlan2d(&plan, size, size, CUFFT_R2C));
    OK(cufftExecR2C(plan, signal.data, spectrum.data));
    float sum = 0;
    for (const float value : signal.values) {
        sum += value;
    }
    EXPECT(spectrum.first().x == sum);
    SHOW(bits(spectrum));
    OK(cufftDestroy(plan));
    SHOW(cufftPlan1d(&plan, 0, CUFFT_C2C, 1));
}

void dense_to_sparse() {
    cusparseHandle_t sparse = nullptr;
    OK(cusparseCreate(&sparse));
    const Matrix dense(8);
    const OnDevice<int> offsets(size + 1);
    cusparseDnMatDescr_t from = nullptr;
    cusparseSpMatDescr_t to = nullptr;
    OK(cusparseCreateDnMat(&from, size, size, size, dense.data, CUDA_R_32F, CUSPARSE_ORDER_ROW));
    OK(cusparseCreateCsr(&to, size, size, 0, offsets.data, nullptr, nullptr, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                         CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
    std::size_t bytes = 0;
    OK(cusparseDenseToSparse_bufferSize(sparse, from, to, CUSPARSE_DENSETOSPARSE_ALG_DEFAULT, &bytes));
    const OnDevice<char> scratch(bytes + 1);
    OK(cusparseDenseToSparse_analysis(sparse, from, to, CUSPARSE_DENSETOSPARSE_ALG_DEFAULT, scratch.data));
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t filled = 0;
    OK(cusparseSpMatGetSize(to, &rows, &columns, &filled));
    std::int64_t expected = 0;
    for (const float value : dense.values) {
        expected += value != 0 ? 1 : 0;
    }
    EXPECT(filled == expected);
    SHOW(filled);
    OK(cusparseDestroySpMat(to));
    OK(cusparseDestroyDnMat(from));
    OK(cusparseDestroy(sparse));
}

void factorisation_with_a_host_workspace() {
    cusolverDnHandle_t solver = nullptr;
    OK(cusolverDnCreate(&solver));
    const Matrix matrix(9);
    std::size_t device_bytes = 0;
    std::size_t host_bytes = 0;
    OK(cusolverDnXgetrf_bufferSize(solver, nullptr, size, size, CUDA_R_32F, matrix.data, size, CUDA_R_32F,
                                   &device_bytes, &host_bytes));
    const OnDevice<char> on_device(device_bytes + 1);
    Bytes on_host(host_bytes + 1);
    const OnDevice<std::int64_t> pivots(size);
    const OnDevice<int> info;
    OK(cusolverDnXgetrf(solver, nullptr, size, size, CUDA_R_32F, matrix.data, size, pivots.data, CUDA_R_32F,
                        on_device.data, device_bytes, on_host.data(), host_bytes, info.data));
    EXPECT(info.first() == 0);
    SHOW(bits(matrix) ^ bits(pivots));
    OK(cusolverDnDestroy(solver));
}

} // namespace

int main() {
    return run_parts({PART(blas_scalars_on_either_side), PART(blas_settings_and_errors),
                      PART(blas_follows_the_per_thread_stream), PART(lt_products_with_changing_descriptors),
                      PART(random_numbers), PART(fourier_transform), PART(dense_to_sparse),
                      PART(factorisation_with_a_host_workspace)});
}
