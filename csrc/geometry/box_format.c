#include "geometry/box_format.h"

#define ROTATED .shape = V4D_RECTANGLES, .numbers = 5, .columns = {0, 1, 2, 3, 4}
#define SOLID .shape = V4D_SOLIDS, .columns = {[V4D_COLUMN_Y] = 1, [V4D_COLUMN_Z] = 2}
#define LIDAR                                                                                      \
    .numbers = 7, .columns = {0, 1, 3, 4, 6, 2, 5}, .radians = true, .turns_toward_y = true
// A camera's ground is spanned by its x and z, and its y points down.
#define CAMERA_FRAME .numbers = 7, .radians = true, .z_points_down = true, .z_is_floor = true
#define CAMERA CAMERA_FRAME, .columns = {0, 2, 3, 5, 6, 1, 4}
#define KITTI CAMERA_FRAME, .columns = {3, 5, 2, 1, 6, 4, 0}

const v4d_box_format v4d_box_formats[] = {
    [V4D_ROTATED_BOXES] = {ROTATED},
    [V4D_MMCV_BOXES] = {ROTATED, .radians = true, .turns_toward_y = true},
    [V4D_OPENCV_BOXES] = {ROTATED, .turns_toward_y = true},
    [V4D_3D_BOXES] = {SOLID, .numbers = 24},
    [V4D_QUATERNION_BOXES] = {SOLID, .numbers = V4D_QUATERNION_NUMBERS},
    [V4D_LIDAR_BOXES] = {V4D_UPRIGHT_BOXES, LIDAR},
    [V4D_LIDAR_FLOOR_BOXES] = {V4D_UPRIGHT_BOXES, LIDAR, .z_is_floor = true},
    [V4D_CAMERA_BOXES] = {V4D_UPRIGHT_BOXES, CAMERA},
    [V4D_KITTI_BOXES] = {V4D_UPRIGHT_BOXES, KITTI},
    [V4D_LIDAR_FOOTPRINTS] = {V4D_RECTANGLES, LIDAR},
    [V4D_CAMERA_FOOTPRINTS] = {V4D_RECTANGLES, CAMERA},
    [V4D_KITTI_FOOTPRINTS] = {V4D_RECTANGLES, KITTI},
};

// Stored ONNX models hold these names.
const char *const v4d_box_format_names[] = {
    [V4D_ROTATED_BOXES] = "detectron2",
    [V4D_MMCV_BOXES] = "mmcv",
    [V4D_OPENCV_BOXES] = "opencv",
    [V4D_3D_BOXES] = "corners",
    [V4D_QUATERNION_BOXES] = "quaternion",
    [V4D_LIDAR_BOXES] = "lidar",
    [V4D_LIDAR_FLOOR_BOXES] = "lidar_floor",
    [V4D_CAMERA_BOXES] = "camera",
    [V4D_KITTI_BOXES] = "kitti",
    [V4D_LIDAR_FOOTPRINTS] = "lidar_bev",
    [V4D_CAMERA_FOOTPRINTS] = "camera_bev",
    [V4D_KITTI_FOOTPRINTS] = "kitti_bev",
};
