cmake_minimum_required(VERSION 3.26)
project(dali_norm LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c [[
import nvidia.dali as dali
print(dali.__version__, dali.sysconfig.get_include_dir(), dali.sysconfig.get_lib_dir(),
      dali.backend.GetCxx11AbiFlag(), sep=";")]]
  OUTPUT_VARIABLE dali
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT dali DALI_VERSION DALI_INCLUDE_DIR DALI_LIBRARY_DIR DALI_CXX11_ABI)

execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_SOURCE_DIR}/cmake/toolkit.py" "${CMAKE_CUDA_COMPILER}"
  OUTPUT_VARIABLE toolkit
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT toolkit nvcc cuda_major cuda_minor CMAKE_CUDA_FLAGS_INIT)
# CMake reads CUDACXX itself, since it may hold flags too.
if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
  set(CMAKE_CUDA_COMPILER "${nvcc}")
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  # Blackwell's code is assembled from sm_90's PTX, which spares the slower half of compiling it.
  foreach(gpu IN LISTS toolkit)
    add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_90,code=sm_${gpu}>")
  endforeach()
endif()
enable_language(CUDA)

# The CUDA files come first: they take longest.
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS plugin_src/*.cu)
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS plugin_src/*.cc)
add_library(dali_norm MODULE ${cuda_sources} ${host_sources})

# To round as Pillow and NumPy do.
set_source_files_properties(
  plugin_src/cpu/resample.cc plugin_src/gpu/resample/plan.cc plugin_src/files/blocks.cc
  plugin_src/operators/stages/retouch_host.cc
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(
  plugin_src/gpu/resample/resample.cu plugin_src/gpu/resample/any_type_kernel.cu
  plugin_src/gpu/resample/strip_kernel.cu plugin_src/operators/stages/retouch_kernels.cu
  PROPERTIES COMPILE_OPTIONS --fmad=false)

# One translation unit, because DALI's headers take longer to compile than these files do.
file(GLOB_RECURSE operator_sources plugin_src/operators/*.cc)
list(FILTER operator_sources EXCLUDE REGEX "_host[.]cc$")
set_source_files_properties(${operator_sources} PROPERTIES UNITY_GROUP operators)

set_target_properties(dali_norm PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_MODE GROUP
  CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_SCAN_FOR_MODULES OFF
  CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON CUDA_RUNTIME_LIBRARY Static
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
target_include_directories(dali_norm PRIVATE plugin_src)
target_include_directories(dali_norm SYSTEM PRIVATE
  "${DALI_INCLUDE_DIR}" ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(dali_norm PRIVATE _GLIBCXX_USE_CXX11_ABI=${DALI_CXX11_ABI})
# Neither math flag changes a result; they let square roots and selects vectorize.
target_compile_options(dali_norm PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wno-free-nonheap-object;-fno-math-errno;-fno-trapping-math>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
# DALI is loaded before the plugin, so its libraries are found by name, with no rpath.
target_link_libraries(dali_norm PRIVATE
  "${DALI_LIBRARY_DIR}/libdali.so" "${DALI_LIBRARY_DIR}/libdali_core.so"
  "${DALI_LIBRARY_DIR}/libdali_kernels.so" ${CMAKE_DL_LIBS})
# By its soname, Python finds the copy that DALI has loaded.
target_link_options(dali_norm PRIVATE
  LINKER:-z,defs LINKER:--exclude-libs,ALL LINKER:-soname,libdali_norm.so)

option(DALI_NORM_SANITIZE "Instrument the host code with AddressSanitizer and UBSan" OFF)
if(DALI_NORM_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(dali_norm PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-O1;-g1>")
  target_link_options(dali_norm PRIVATE ${sanitizers})
endif()

file(WRITE "${CMAKE_BINARY_DIR}/_build.py"
  "DALI_VERSION = \"${DALI_VERSION}\"\nCUDA_VERSION = (${cuda_major}, ${cuda_minor})\n"
  "ARCHITECTURES = \"${CMAKE_CUDA_ARCHITECTURES}\".split(\";\")\n")
install(TARGETS dali_norm LIBRARY DESTINATION dali_norm)
install(FILES "${CMAKE_BINARY_DIR}/_build.py" DESTINATION dali_norm)
