# The CUDA library, built for the host. The two builds take the kernels' paths for different cards.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/*.cu)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
add_library(vis4d_ops_emulated SHARED ${kernel_sources} emulation/runtime.cpp emulation/threads.cpp)
set_target_properties(vis4d_ops_emulated PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
target_include_directories(vis4d_ops_emulated
  PUBLIC emulation PRIVATE ${PROJECT_SOURCE_DIR}/csrc ${PROJECT_SOURCE_DIR}/csrc/include)
target_compile_definitions(vis4d_ops_emulated PRIVATE __CUDA_ARCH__=$<IF:$<BOOL:${V4D_SANITIZE}>,900,750>)
# The formulas are C, and are not all used in every file.
target_compile_options(vis4d_ops_emulated PRIVATE ${warnings} -fno-strict-aliasing -Wno-pedantic
  -Wno-missing-field-initializers -Wno-missing-braces -Wno-unknown-pragmas -Wno-unused-function)
# nvcc fuses multiply-adds. GCC does too with these flags, which compile much faster than -O2.
target_compile_options(vis4d_ops_emulated PRIVATE -O1 -ffp-contract=fast
  $<$<CXX_COMPILER_ID:GNU>:-fexpensive-optimizations> $<$<STREQUAL:${architecture},x86_64>:-mfma>)

# Without sanitizers, the library is for the Python tests.
if(V4D_SANITIZE)
  file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
  add_executable(vis4d_ops_cuda_tests ${test_sources})
  target_include_directories(vis4d_ops_cuda_tests PRIVATE ../c ${PROJECT_SOURCE_DIR}/csrc)
  target_compile_options(vis4d_ops_cuda_tests PRIVATE ${warnings} -O0)
  target_compile_definitions(vis4d_ops_cuda_tests PRIVATE V4D_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_precompile_headers(vis4d_ops_cuda_tests PRIVATE <gtest/gtest.h>)
  target_link_libraries(vis4d_ops_cuda_tests PRIVATE vis4d_ops vis4d_ops_emulated GTest::gtest_main)
  foreach(suite Boxes Sampling Host)
    add_test(NAME cuda_${suite} COMMAND vis4d_ops_cuda_tests --gtest_filter=*Cuda${suite}*)
  endforeach()
endif()
