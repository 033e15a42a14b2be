// Each draws the arguments of one call, makes it, and requires what the contract promises.
#ifndef V4D_FUZZ_OPERATORS_H
#define V4D_FUZZ_OPERATORS_H

void fuzz_overlap(void);
void fuzz_nms(void);
void fuzz_join(void);
void fuzz_corners(void);
void fuzz_attention(void);
void fuzz_conv(void);
void fuzz_roi_align(void);
void fuzz_search(void);
void fuzz_in_boxes(void);
void fuzz_voxelize(void);
void fuzz_scatter(void);
void fuzz_bev_pool(void);
void fuzz_sites(void);
void fuzz_sparse_conv(void);
void fuzz_ceiling(void);

#endif
