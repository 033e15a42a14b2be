# cmake -S . -B build -DCMAKE_PREFIX_PATH="<where vis4d-ops is installed>;<libtorch>"
cmake_minimum_required(VERSION 3.21)
project(rotated_nms LANGUAGES CXX)

find_package(vis4d_ops 0.1 REQUIRED COMPONENTS torch)
# find_package(Torch) serves too, but demands a CUDA toolkit if torch was built with one.
find_path(TORCH_HEADERS ATen/ATen.h REQUIRED)
find_library(TORCH_CPU torch_cpu REQUIRED)
find_library(TORCH_C10 c10 REQUIRED)

add_executable(rotated_nms rotated_nms.cpp)
target_compile_features(rotated_nms PRIVATE cxx_std_20)
target_include_directories(rotated_nms SYSTEM PRIVATE ${TORCH_HEADERS})
target_link_libraries(rotated_nms PRIVATE vis4d_ops::torch ${TORCH_CPU} ${TORCH_C10})

enable_testing()
add_test(NAME keeps_the_better_boxes COMMAND rotated_nms)
set_tests_properties(keeps_the_better_boxes PROPERTIES PASS_REGULAR_EXPRESSION "^keep 1\nkeep 2\n$")
