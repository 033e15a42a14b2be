// Every family of operators. Each is a folder beside this file, and defines v4d_<name>_family.
V4D_FAMILY(overlap)
V4D_FAMILY(nms)
V4D_FAMILY(join)
V4D_FAMILY(corners)
V4D_FAMILY(attention)
V4D_FAMILY(conv)
V4D_FAMILY(roi_align)
