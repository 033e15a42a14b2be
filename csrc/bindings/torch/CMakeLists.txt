# Not find_package(Torch): for a CUDA build of torch, that demands a CUDA toolkit.
enable_language(CXX)
find_path(V4D_TORCH_HEADERS torch/csrc/stable/c/shim.h REQUIRED DOC "Of libtorch 2.10 or later")
find_library(V4D_TORCH_LIBRARY torch_cpu REQUIRED)

# Shared, so that the installed package names no libtorch: the program brings its own.
file(GLOB torch_sources CONFIGURE_DEPENDS *.cpp)
add_library(vis4d_ops_torch SHARED ${torch_sources})
add_library(vis4d_ops::torch ALIAS vis4d_ops_torch)
set_target_properties(vis4d_ops_torch PROPERTIES
  EXPORT_NAME torch CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH $ORIGIN)
target_compile_features(vis4d_ops_torch PRIVATE cxx_std_17)
target_compile_options(vis4d_ops_torch PRIVATE ${warnings})
target_include_directories(vis4d_ops_torch SYSTEM PRIVATE ${V4D_TORCH_HEADERS})
target_include_directories(vis4d_ops_torch PRIVATE ../.. PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(vis4d_ops_torch PRIVATE vis4d_ops ${V4D_TORCH_LIBRARY})
install(TARGETS vis4d_ops_torch EXPORT vis4d_ops)
