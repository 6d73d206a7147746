cmake_minimum_required(VERSION 3.18)
project(weebill_jni LANGUAGES C)

add_library(weebill_jni SHARED weebill.c weebill_jni.c)
# Also in a debug build, whose kernels would otherwise be many times slower.
target_compile_options(weebill_jni PRIVATE -O2)
target_link_libraries(weebill_jni PRIVATE m)

if(ANDROID)
  # Android 15 has devices with pages of 16 kB.
  target_link_options(weebill_jni PRIVATE "LINKER:-z,max-page-size=16384" "LINKER:-z,common-page-size=16384")
else() # for a desktop's Java
  find_package(JNI)
  find_package(Threads REQUIRED)
  target_include_directories(weebill_jni PRIVATE ${JAVA_INCLUDE_PATH} ${JAVA_INCLUDE_PATH2})
  target_link_libraries(weebill_jni PRIVATE Threads::Threads)
endif()
