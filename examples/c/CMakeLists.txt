# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where vis4d-ops is installed>
cmake_minimum_required(VERSION 3.21)
project(rotated_iou LANGUAGES C)

find_package(vis4d_ops 0.1 REQUIRED)

add_executable(rotated_iou rotated_iou.c)
target_link_libraries(rotated_iou PRIVATE vis4d_ops::vis4d_ops)

enable_testing()
add_test(NAME half_of_a_box COMMAND rotated_iou)
set_tests_properties(half_of_a_box PROPERTIES PASS_REGULAR_EXPRESSION "^1.00 0.50\n0.50 1.00\n$")
