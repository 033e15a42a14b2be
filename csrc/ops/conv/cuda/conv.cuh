// Deformable convolution, as sampling kernels and the host's matrix product. To bound scratch
// memory, it splits the batch into sub-batches, and each sub-batch into chunks of output pixels.
#pragma once

#include "ops/conv/cuda/samples.cuh"

namespace v4d::cuda {
void conv_double(v4d_call *call, const v4d_conv_problem &problem);
} // namespace v4d::cuda

namespace {

constexpr int64_t DEFAULT_CHUNK_BYTES = int64_t{128} << 20;

/// A matrix for each group.
struct Matrices {
    Buffer buffer;
    std::array<int64_t, 3> shape, strides;

    [[nodiscard]] Matrices transposed() const {
        return {buffer, {shape[0], shape[2], shape[1]}, {strides[0], strides[2], strides[1]}};
    }

    DLTensor tensor(int device) {
        const DLDataType dtype{buffer.dtype == V4D_BFLOAT16 ? uint8_t{kDLBfloat}
                                                            : uint8_t{kDLFloat},
                               static_cast<uint8_t>(8 * buffer.item_bytes()), 1};
        return {buffer.data, {kDLCUDA, device}, 3, dtype, shape.data(), strides.data(), 0};
    }
};

/// Computes the gradient of the bias. Each block sums one channel, in a fixed order.
__global__ void __launch_bounds__(TRANSFER_THREADS)
    sum_channels(v4d_view grad, v4d_view sums, bool accumulate) {
    __shared__ double warp_sums[TRANSFER_THREADS / WARP];
    const int64_t area = grad.shape[2] * grad.shape[3];
    const bool flat = grad.strides[2] == grad.shape[3] * grad.strides[3];
    for (const int64_t channel : block_tasks(grad.shape[1])) {
        double sum = 0;
        for (int64_t image = 0; image < grad.shape[0]; image++) {
            const char *plane = grad.data + image * grad.strides[0] + channel * grad.strides[1];
            for (const int64_t pixel : block_items(area)) {
                const int64_t y = flat ? 0 : pixel / grad.shape[3];
                sum += read_real(plane + y * grad.strides[2] +
                                     (pixel - y * grad.shape[3]) * grad.strides[3],
                                 grad.dtype);
            }
        }
        sum = sum_over_lanes(sum, WARP);
        if (thread_in_block() % WARP == 0) {
            warp_sums[thread_in_block() / WARP] = sum;
        }
        __syncthreads();
        if (thread_in_block() == 0) {
            char *element = sums.data + channel * sums.strides[0];
            double total = accumulate ? read_real(element, sums.dtype) : 0;
            for (const double warp_sum : warp_sums) {
                total += warp_sum;
            }
            write_real(element, sums.dtype, static_cast<real>(total));
        }
        __syncthreads();
    }
}

/// The dtype of the matrix products' factors. Their results always have the working precision.
/// Tensor cores need 16 bits, to which only the samples and any float32 weights have to be rounded.
inline v4d_dtype factor_dtype(const v4d_cuda_host &host, const v4d_conv_problem &p) {
    const v4d_dtype dtype = p.input.dtype;
    const bool offered = (dtype == V4D_FLOAT16 && host.multiplies_float16) ||
                         (dtype == V4D_BFLOAT16 && host.multiplies_bfloat16);
    const bool suits = REAL_DTYPE == V4D_FLOAT32 && p.output.dtype == dtype &&
                       (p.weight.dtype == dtype || p.weight.dtype == V4D_FLOAT32);
    return offered && suits ? dtype : REAL_DTYPE;
}

class Convolution {
  public:
    Convolution(v4d_call *of, const v4d_conv_problem &problem)
        : call(of), host(*of->host.cuda), p(problem), queue(of), points(p.kernel[0] * p.kernel[1]),
          in_area(p.in_size[0] * p.in_size[1]), out_area(p.out_size[0] * p.out_size[1]),
          depth(p.channels / p.groups * points), factors(factor_dtype(host, p)), job{p} {
        if (!host.multiply) {
            v4d_fail(call, V4D_UNSUPPORTED, "cuda must set multiply, got NULL");
        }
        const int64_t capacity = (host.chunk_bytes > 0 ? host.chunk_bytes : DEFAULT_CHUNK_BYTES) /
                                 static_cast<int64_t>(sizeof(real));
        sub_batch = balanced_size(p.batch, capacity / v4d_max(in_area * p.channels, 1));
        chunk_pixels =
            balanced_size(sub_batch * out_area, v4d_min(capacity / p.groups / depth,
                                                        capacity / v4d_max(p.out_channels, 1)));
        job.input = Buffer::take(queue, factors, sub_batch * in_area, p.channels);
        job.columns =
            Buffer::take(queue, p.backward ? REAL_DTYPE : factors, chunk_pixels * p.groups, depth)
                .data;
        output_rows =
            Buffer::take(queue, p.backward ? factors : REAL_DTYPE, chunk_pixels, p.out_channels);
    }

    void forward() {
        const Matrices weights = read_weights();
        for (int64_t image = 0; image < p.batch && !queue.failed(); image += sub_batch) {
            for_each_chunk(image, true, [&] {
                launch_sampling(queue, job, false);
                multiply(columns(factors), weights.transposed(), outputs(), false);
                transfer(queue, {TransferMode::WRITE, p.output, job.pixels, output_rows, p.bias});
            });
        }
    }

    void backward() {
        const bool to_offset_or_mask = p.grad_offset.data || p.grad_mask.data;
        const bool to_samples = to_offset_or_mask || p.grad_input.data;
        const Matrices weights = to_samples ? read_weights() : Matrices{};
        const Matrices weight_sums = p.grad_weight.data ? allocate_weights(REAL_DTYPE) : Matrices{};
        job.sums =
            p.grad_input.data ? queue.scratch<real>(sub_batch * in_area, p.channels) : nullptr;
        const TransferMode mode = p.accumulate ? TransferMode::ADD : TransferMode::WRITE;

        if (p.grad_weight.data && p.batch * out_area == 0) {
            queue.zero(weight_sums.buffer.reals(), p.out_channels * depth);
        }
        for (int64_t image = 0; image < p.batch && !queue.failed(); image += sub_batch) {
            queue.zero(job.sums, job.sums ? input_pixels(image).count * p.channels : 0);
            for_each_chunk(image, to_offset_or_mask || p.grad_weight.data, [&] {
                transfer(queue, {TransferMode::READ, p.output, job.pixels, output_rows});
                if (p.grad_weight.data) {
                    launch_sampling(queue, job, false);
                    multiply(outputs().transposed(), columns(factors), weight_sums,
                             job.pixels.first > 0);
                }
                if (to_samples) {
                    multiply(outputs(), weights, columns(REAL_DTYPE), false);
                    launch_sampling(queue, job, true);
                }
            });
            if (job.sums) {
                const Buffer sums{reinterpret_cast<char *>(job.sums), REAL_DTYPE};
                transfer(queue, {mode, p.grad_input, input_pixels(image), sums});
            }
        }
        if (p.grad_weight.data) {
            const PixelRange all = {0, p.out_channels * points};
            transfer(queue, {mode, p.grad_weight, all, weight_sums.buffer, {}, p.weight_scale});
        }
        if (p.grad_bias.data) {
            queue.launch(sum_channels, p.out_channels, TRANSFER_THREADS, p.output, p.grad_bias,
                         p.accumulate);
        }
    }

  private:
    /// The size that splits `count` most evenly into the fewest pieces of at most max(most, 1).
    static int64_t balanced_size(int64_t count, int64_t most) {
        return count == 0 ? 0 : v4d_divide_up(count, v4d_divide_up(count, v4d_max(most, 1)));
    }

    [[nodiscard]] PixelRange input_pixels(int64_t image) const {
        return {image * in_area, v4d_min(sub_batch, p.batch - image) * in_area};
    }

    template <typename Step> void for_each_chunk(int64_t image, bool reads_input, Step step) {
        job.first_image = image;
        if (reads_input) {
            transfer(queue, {TransferMode::READ, p.input, input_pixels(image), job.input});
        }
        const int64_t end = v4d_min(image + sub_batch, p.batch) * out_area;
        for (int64_t first = image * out_area; first < end && !queue.failed();
             first += chunk_pixels) {
            job.pixels = {first, v4d_min(chunk_pixels, end - first)};
            step();
        }
    }

    Matrices allocate_weights(v4d_dtype dtype) {
        const int64_t each = p.out_channels / p.groups;
        return {Buffer::take(queue, dtype, p.out_channels, depth),
                {p.groups, each, depth},
                {each * depth, depth, 1}};
    }

    Matrices read_weights() {
        const Matrices weights = allocate_weights(factors);
        transfer(queue,
                 {TransferMode::READ, p.weight, {0, p.out_channels * points}, weights.buffer});
        return weights;
    }

    [[nodiscard]] Matrices columns(v4d_dtype dtype) const {
        return {{job.columns, dtype},
                {p.groups, job.pixels.count, depth},
                {depth, p.groups * depth, 1}};
    }

    [[nodiscard]] Matrices outputs() const {
        const int64_t each = p.out_channels / p.groups;
        return {output_rows, {p.groups, job.pixels.count, each}, {each, p.out_channels, 1}};
    }

    void multiply(Matrices a, Matrices b, Matrices c, bool add) {
        if (p.out_channels == 0) {
            queue.zero(c.buffer.reals(), c.shape[0] * c.shape[1] * c.shape[2]);
            return;
        }
        const DLTensor left = a.tensor(host.device);
        const DLTensor right = b.tensor(host.device);
        DLTensor product = c.tensor(host.device);
        if (!queue.failed() && !host.multiply(host.context, &left, &right, &product, add)) {
            v4d_fail(call, V4D_DEVICE_ERROR, "the host's matrix product failed");
        }
    }

    v4d_call *call;
    const v4d_cuda_host &host;
    const v4d_conv_problem &p;
    Queue queue;
    int64_t points, in_area, out_area, depth;
    v4d_dtype factors;
    Sampling job;
    int64_t sub_batch, chunk_pixels;
    Buffer output_rows;
};

inline void conv(v4d_call *call, const v4d_conv_problem &problem) {
    Convolution convolution(call, problem);
    problem.backward ? convolution.backward() : convolution.forward();
}

} // namespace
