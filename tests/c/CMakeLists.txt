file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(vis4d_ops_tests ${test_sources} ${PROJECT_SOURCE_DIR}/csrc/runtime/small_team.c
  ${PROJECT_SOURCE_DIR}/csrc/runtime/aliasing.c)
target_include_directories(vis4d_ops_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_compile_options(vis4d_ops_tests PRIVATE ${warnings} -O0)
target_precompile_headers(vis4d_ops_tests PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gtest/gtest.h$<ANGLE-R>>")
target_link_libraries(vis4d_ops_tests PRIVATE vis4d_ops GTest::gtest Threads::Threads)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT BUILD_SHARED_LIBS)
  target_compile_definitions(vis4d_ops_tests PRIVATE V4D_WRAPPED_MALLOC)
  target_link_options(vis4d_ops_tests PRIVATE -Wl,--wrap=malloc)
endif()

# A process picks its instruction set once, so each gets a run of its own.
foreach(isa IN LISTS instruction_sets)
  add_test(NAME c_api_${isa} COMMAND vis4d_ops_tests)
  set_tests_properties(c_api_${isa} PROPERTIES ENVIRONMENT VIS4D_OPS_ISA=${isa} SKIP_RETURN_CODE 77)
endforeach()
