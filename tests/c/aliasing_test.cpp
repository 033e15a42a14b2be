// Which tensors share memory. The function is private, so it is compiled into the tests.
#include "support.h"

extern "C" {
#include "runtime/aliasing.h"
}

#include <algorithm>
#include <cmath>

namespace {

/// A view of a buffer, with any strides. Returns a flag for each byte that it covers.
std::vector<bool> draw_view(Random &random, std::vector<double> &buffer, Tensor<float> &tensor) {
    const auto whole = [&](int low, int high) {
        return static_cast<int64_t>(std::floor(random.between(low, high + 1)));
    };
    const int64_t bytes = int64_t{2} << whole(0, 2);
    tensor.shape = {whole(1, 4), whole(1, 4), whole(1, 3)};
    tensor.strides = {whole(-20, 20), whole(-9, 9), whole(-3, 3)};
    DLTensor *view = tensor.dl();
    view->data = buffer.data();
    view->dtype.bits = static_cast<uint8_t>(8 * bytes);
    view->byte_offset = static_cast<uint64_t>(1024 + bytes * whole(-9, 9));
    std::vector<bool> covered(sizeof(double) * buffer.size());
    for (int64_t index = 0; index < tensor.shape[0] * tensor.shape[1] * tensor.shape[2]; index++) {
        auto at = static_cast<int64_t>(view->byte_offset);
        for (int64_t axis = 0, rest = index; axis < 3; rest /= view->shape[axis++]) {
            at += rest % view->shape[axis] * view->strides[axis] * bytes;
        }
        std::fill_n(covered.begin() + at, bytes, true);
    }
    return covered;
}

TEST(Aliasing, EqualsAComparisonOfEveryByte) {
    Random random(0);
    std::vector<double> buffer(256);
    int sharing = 0;
    const int trials = 2000;
    for (int trial = 0; trial < trials; trial++) {
        Tensor<float> first({});
        Tensor<float> second({});
        const std::vector<bool> a = draw_view(random, buffer, first);
        const std::vector<bool> b = draw_view(random, buffer, second);
        bool shared = false;
        for (size_t byte = 0; byte < a.size(); byte++) {
            shared = shared || (a[byte] && b[byte]);
        }
        ASSERT_EQ(v4d_share_memory(&first.view, &second.view), shared) << "trial " << trial;
        sharing += shared;
    }
    EXPECT_GT(sharing, trials / 4);
    EXPECT_LT(sharing, 3 * trials / 4);
}

} // namespace
