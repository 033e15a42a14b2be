#include "calls.h"

namespace {

template <template <typename> class Case, typename T>
void expect_both_passes(const Case<T> &given, int64_t chunk_bytes = 0) {
    const double tolerance = sizeof(T) == 4 ? 2e-5 : 1e-12;
    expect_as_on_cpu(forward_of(given), tolerance, chunk_bytes);
    expect_as_on_cpu(backward_of(given), tolerance, chunk_bytes);
}

TEST(CudaSampling, AttentionAtAwkwardSizes) {
    for (const int64_t channels : {1, 2, 3, 4, 12, 32, 33, 132}) {
        SCOPED_TRACE(testing::Message() << channels << " channels");
        expect_both_passes(Attention<float>({1, 3, 2, channels, 1 + channels % 3}));
        expect_both_passes(Attention<double>({2, 2, 1, channels, 1}));
    }
    expect_both_passes(Attention<float>({2, 131, 2, 8, 3}));
    for (const Sizes sizes : {Sizes{0, 2, 2, 2, 2}, Sizes{2, 0, 2, 2, 2}, Sizes{2, 2, 0, 2, 2},
                              Sizes{2, 2, 2, 0, 2}, Sizes{2, 2, 2, 2, 0}}) {
        expect_both_passes(Attention<float>(sizes));
    }
}

/// Value and its gradient are 16-bit floats near 1, and are compared by their bits.
TEST(CudaSampling, AttentionOnHalves) {
    for (const auto &[code, one] : {std::pair{kDLFloat, 0x3C00}, std::pair{kDLBfloat, 0x3F80}}) {
        for (const int64_t channels : {5, 24}) {
            const auto both = [channels, code = code, one = one](const v4d_host *host) {
                Attention<float> a({1, 5, 2, channels, 2});
                a.weights = Random(1).tensor<float>(a.weights.shape, 0.5, 1);
                Tensor<uint16_t> value = Random(2).tensor<uint16_t>(a.value.shape, one, one + 100);
                Tensor<uint16_t> output(a.output.shape), grad_value(value.shape);
                value.code = output.code = grad_value.code = code;
                v4d_attention_inputs in = a.inputs();
                in.value = value.dl();
                EXPECT_EQ(v4d_ms_deform_attn_forward(host, &in, output.dl()).code, V4D_OK);
                Tensor<uint16_t> grad_output =
                    Random(3).tensor<uint16_t>(output.shape, one, one + 100);
                grad_output.code = code;
                return outcome_of(
                    v4d_ms_deform_attn_backward(host, &in, grad_output.dl(), grad_value.dl(),
                                                a.grad_locations.dl(), a.grad_weights.dl()),
                    output, grad_value);
            };
            expect_as_on_cpu(both, 1.5 / one);
        }
    }
}

TEST(CudaSampling, WildPlacesGiveZero) {
    const std::vector<float> wild = {NAN,    INFINITY, -INFINITY, 3e38F,
                                     -3e38F, 5e9F,     -4.2e6F,   8.4e6F};
    Attention<float> a({1, 9, 2, 8, 2});
    Conv<float> c({1, 4, 2, 5, 5});
    for (std::vector<float> *places : {&a.locations.values, &c.offset.values}) {
        for (size_t at = 0; at < places->size(); at += 3) {
            (*places)[at] = wild[at % wild.size()];
        }
    }
    expect_both_passes(a);
    expect_both_passes(c);
}

TEST(CudaSampling, ManyLevelsWithTablesOnEitherDevice) {
    for (int on_cpu = 0; on_cpu < 6; on_cpu++) {
        const auto forward = [&](const v4d_host *host) {
            Random random(1);
            Tensor<int32_t> shapes = random.tensor<int32_t>({35, 2}, 0, 4);
            Tensor<int64_t> starts = random.tensor<int64_t>({35}, 0, 300);
            Tensor<float> value = random.tensor<float>({1, 315, 1, 4}, -1, 1);
            Tensor<float> locations = random.tensor<float>({1, 2, 1, 35, 1, 2}, 0, 1);
            Tensor<float> weights = random.tensor<float>({1, 2, 1, 35, 1}, 0, 1), output({1, 2, 4});
            const v4d_attention_inputs in{value.dl(), shapes.dl(),
                                          on_cpu < 4 ? starts.dl() : nullptr, locations.dl(),
                                          weights.dl()};
            shapes.view.device = on_cpu & 1 ? DLDevice{kDLCPU, 0} : tensor_device;
            starts.view.device = on_cpu & 2 ? DLDevice{kDLCPU, 0} : tensor_device;
            return outcome_of(v4d_ms_deform_attn_forward(host, &in, output.dl()), output);
        };
        expect_as_on_cpu(forward, 2e-5);
    }
}

TEST(CudaSampling, ALevelOnTheDeviceThatLeavesValueIsNotReadAndFailsTheNextCall) {
    const std::vector<std::array<int64_t, 3>> wrong{{6, 7, 7},
                                                    {5, 7, 8},
                                                    {5, 7, -1},
                                                    {-5, -7, 7},
                                                    {INT64_MAX, INT64_MAX, 7},
                                                    {int64_t{1} << 32, int64_t{1} << 32, 7}};
    for (const auto &[height, width, start] : wrong) {
        const Gpu gpu;
        Attention<float> a({1, 2, 1, 4, 1});
        a.shapes[0] = height;
        a.shapes[1] = width;
        a.starts[0] = static_cast<int32_t>(start);
        for (const auto pass : {&Attention<float>::forward, &Attention<float>::backward}) {
            ASSERT_OK((a.*pass)(gpu.get()));
            const v4d_status next = Attention<float>({1, 2, 1, 4, 1}).forward(gpu.get());
            EXPECT_EQ(next.code, V4D_INVALID_ARGUMENT);
            EXPECT_NE(std::string(next.message).find("for level 0 in an earlier call"),
                      std::string::npos);
        }
        EXPECT_EQ(emulation::card().waits, 0);
        for (int64_t i = 0; i < 6; i++) {
            EXPECT_TRUE(std::isnan(a.output[i]));
            EXPECT_EQ(std::isnan(a.grad_weights[i]), i % 3 == 0);
            EXPECT_EQ(std::isnan(a.grad_locations[2 * i]), i % 3 == 0);
        }
    }
}

TEST(CudaSampling, ConvolutionAtAwkwardSizes) {
    const std::vector<ConvSizes> all{
        {1, 1, 1, 1, 1},        {2, 3, 33, 3, 4},       {1, 33, 2, 2, 3},      {1, 132, 3, 1, 2},
        {1, 24, 6, 2, 3, 3, 2}, {1, 12, 4, 2, 3, 2, 3}, {2, 8, 8, 2, 2, 8, 1}, {1, 4, 2, 17, 33},
        {0, 4, 2, 3, 3},        {1, 4, 0, 3, 3},        {1, 4, 2, 3, 0}};
    for (const ConvSizes &n : all) {
        SCOPED_TRACE(testing::Message() << n.channels << " channels to " << n.outputs);
        expect_both_passes(Conv<float>(n));
        expect_both_passes(Conv<double>(n));
    }
}

/// Input, weight and the output's gradient are 16-bit floats near 1. Results are compared by bits.
TEST(CudaSampling, ConvolutionOnHalves) {
    for (const auto &[code, one] : {std::pair{kDLFloat, 0x3C00}, std::pair{kDLBfloat, 0x3F80}}) {
        for (const int64_t channels : {6, 16}) {
            const auto both = [channels, code = code, one = one](const v4d_host *host) {
                Conv<float> c({3, channels, 2, 3, 4, 2});
                std::fill(c.mask.values.begin(), c.mask.values.end(), 0.75F);
                std::fill(c.bias.values.begin(), c.bias.values.end(), 0.0F);
                const auto halves = [&](const Tensor<float> &like) {
                    Tensor<uint16_t> made = Random(2).tensor<uint16_t>(like.shape, one, one + 100);
                    made.code = code;
                    return made;
                };
                Tensor<uint16_t> input = halves(c.input), weight = halves(c.weight);
                Tensor<uint16_t> output = halves(c.output), grad_output = output;
                Tensor<uint16_t> grad_input = input, grad_weight = weight;
                v4d_conv_inputs in = c.inputs();
                in.input = input.dl();
                in.weight = weight.dl();
                EXPECT_EQ(v4d_deform_conv2d_forward(host, &in, output.dl()).code, V4D_OK);
                v4d_conv_gradients gradients{};
                gradients.input = grad_input.dl();
                gradients.weight = grad_weight.dl();
                return outcome_of(
                    v4d_deform_conv2d_backward(host, &in, grad_output.dl(), &gradients), output,
                    grad_input, grad_weight);
            };
            expect_as_on_cpu(both, 1.5 / one, 2000);
        }
    }
}

TEST(CudaSampling, ConvolutionInSlabsAndChunks) {
    // Two images and 5 pixels at a time, and then one of each.
    for (const int64_t chunk_bytes : {500, 1}) {
        expect_both_passes(Conv<float>({5, 4, 2, 3, 4, 2}), chunk_bytes);
    }
}

} // namespace
