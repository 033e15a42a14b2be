// libFuzzer's entry point: an input is one call of the C API.
#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    static void (*const operators[])(void) = {
        fuzz_overlap,   fuzz_overlap, fuzz_overlap,    fuzz_nms,      fuzz_join,
        fuzz_corners,   fuzz_conv,    fuzz_attention,  fuzz_conv,     fuzz_attention,
        fuzz_roi_align, fuzz_search,  fuzz_in_boxes,   fuzz_voxelize, fuzz_scatter,
        fuzz_bev_pool,  fuzz_sites,   fuzz_sparse_conv};
    v4d_info info;
    const v4d_status status = v4d_get_info(&info);
    if (status.code != V4D_OK) {
        fail(__FILE__, __LINE__, status.message);
    }
    begin_draws(bytes, count);
    begin_tensors();
    (one_in(64) ? fuzz_ceiling : DRAW_FROM(operators))();
    free_tensors();
    v4d_free_idle_memory();
    return 0;
}
