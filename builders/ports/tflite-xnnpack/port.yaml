# tflite-debian, with XNNPACK and its thread pool compiled as sub-builds.
port: tflite-debian
source:
  extra:
    deps/xnnpack:
      debian: pool/main/x/xnnpack/xnnpack_0.0~git20241108.4ea82e5.orig.tar.xz
      sha256: 90bde2caef0f880f627bab0dc805a86c4b8070cd98e3243db3046ab3f3be1a99
    deps/pthreadpool:
      debian: pool/main/p/pthreadpool/pthreadpool_0.0~git20240616.560c60d.orig.tar.xz
      sha256: 4cc3cbd933b28131d2a34edc54f76af9fb41bc490af5eae1a5bd3cd07ea90708
    deps/fxdiv:
      debian: pool/main/f/fxdiv/fxdiv_0.0~git20200417.b408327.orig.tar.xz
      sha256: 7953482badaf4cb34026c3487c257b8e4ab2df061c019bd6fabbbc12ad52c44b
    deps/fp16:
      debian: pool/main/f/fp16/fp16_0.0~git20200514.4dfe081.orig.tar.xz
      sha256: 7d7782b37b74136e0e12593a2a93ccbe7db831f4374cc408e44623d9b708b54e
options:
  TFLITE_ENABLE_XNNPACK: ON
  SYSTEM_PTHREADPOOL: OFF
  FETCHCONTENT_SOURCE_DIR_XNNPACK: "{source}/deps/xnnpack"
  CPUINFO_SOURCE_DIR: "{source}/deps/cpuinfo"
  FP16_SOURCE_DIR: "{source}/deps/fp16"
  FXDIV_SOURCE_DIR: "{source}/deps/fxdiv"
  PTHREADPOOL_SOURCE_DIR: "{source}/deps/pthreadpool"
  XNNPACK_BUILD_ALL_MICROKERNELS: OFF
  XNNPACK_ENABLE_KLEIDIAI: OFF
